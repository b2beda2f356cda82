# DT+PL (Inoue et al., 2018), with no labels of the target: a finished detector is tuned on
# CycleGAN's translations, and then on its own confident detections.
_BASE_: ../Base-SSD300.yaml
INPUT: {MASK_SHARE: 0.0}
SOLVER: {MAX_ITER: 170000}
ADAPT:
  TRANSLATOR: CycleGANTranslator
  TEACHER: {MOMENTUM: 1.0}
  STAGES:
    - {NAME: burn-in, SHARE: 0.43}
    - NAME: translator
      SHARE: 0.5
      OPTS: [
        MODEL.META_ARCHITECTURE, JointTranslation, ADAPT.TERMS, [], ADAPT.OWN_DETECTOR, true,
        INPUT.FRAMING, jitter, INPUT.MIN_SIZE_TEST, 286, INPUT.TRAIN_SIZE, [256, 256],
        INPUT.SCALE_JITTER, [1.0, 1.0], INPUT.COLOR_JITTER, 0, SOLVER.IMS_PER_BATCH, 4,
        SOLVER.OPTIMIZER, Adam, SOLVER.BASE_LR, 0.0002, SOLVER.MOMENTUM, 0.5,
        SOLVER.WEIGHT_DECAY, 0, SOLVER.LR_SCHEDULER_NAME, WarmupHalfLinearLR,
      ]
    - NAME: adapt
      SHARE: 0.01
      OPTS: [ADAPT.TRANSLATED_SOURCE, true, SOLVER.BASE_LR, 0.00001, SOLVER.STEPS, []]
    - NAME: pseudo-labels
      SHARE: 0.06
      OPTS: [
        ADAPT.TRANSLATED_SOURCE, true, ADAPT.TERMS, [MeanTeacher], ADAPT.START, 0,
        SOLVER.BASE_LR, 0.00001, SOLVER.STEPS, [],
      ]
