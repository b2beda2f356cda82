# DT+PL (Inoue et al., 2018): after training on CycleGAN's translations, learn that detector's own
# confident detections in the target. A teacher with momentum 1 never changes.
_BASE_: cyclegan.yaml
INPUT: {MASK_SHARE: 0.0}
ADAPT:
  TEACHER: {MOMENTUM: 1.0}
  STAGES:
    - NAME: burn-in
      SHARE: 0.3
      OPTS: [ADAPT.TERMS, [], SOLVER.LR_SCHEDULER_NAME, WarmupMultiStepLR, SOLVER.STEPS, []]
    - NAME: translator
      SHARE: 0.3
      OPTS: [
        MODEL.META_ARCHITECTURE, JointTranslation, ADAPT.TERMS, [], ADAPT.OWN_DETECTOR, true,
        INPUT.FRAMING, jitter, INPUT.TRAIN_SIZE, [96, 96], INPUT.SCALE_JITTER, [1.0, 1.1],
        INPUT.COLOR_JITTER, 0, INPUT.DEGRADE, 0, INPUT.MOSAIC, 0, INPUT.PASTE, 0, INPUT.STRETCH, 1,
        SOLVER.OPTIMIZER, Adam, SOLVER.BASE_LR, 0.001, SOLVER.MOMENTUM, 0.5,
        SOLVER.WEIGHT_DECAY, 0.0001, SOLVER.IMS_PER_BATCH, 2, SOLVER.TRUNK_LR_FACTOR, 0,
        SOLVER.DISCRIMINATOR.BASE_LR, 0.002, SOLVER.DISCRIMINATOR.WEIGHT_DECAY, 0,
        SOLVER.LR_SCHEDULER_NAME, WarmupHalfLinearLR, SOLVER.CLIP_GRADIENTS.ENABLED, false,
      ]
    - NAME: adapt
      SHARE: 0.2
      OPTS: [ADAPT.TRANSLATED_SOURCE, true]
    - NAME: pseudo-labels
      SHARE: 0.2
      OPTS: [
        ADAPT.TRANSLATED_SOURCE, true, ADAPT.TRANSLATED_SHARE, 0.5,
        ADAPT.TERMS, [MeanTeacher], ADAPT.START, 0,
      ]
