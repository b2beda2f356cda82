# DUNIT (Bhattacharjee et al., 2020), small enough for two cores: train a translator with a copy of
# the detector, redraw the source in the target's look, and train the detector on both.
_BASE_: ../Base-RetinaNet-R18.yaml
MODEL:
  DUNIT:
    WIDTH: 16
    BLOCKS: 1
    MAX_INSTANCES: 4
    CROP_SIZE: 32
    RETOUCH: true
    REAL_COLORS: true
    CRITIC: resnet18.tv_in1k
ADAPT:
  TERMS: []
  TRANSLATED_SHARE: 0.5
  # A retouching generator copies from the start, so it needs less of the losses that teach that.
  TRANSLATION:
    RECONSTRUCTION: 3.0
    CROSS_CYCLE: 3.0
    IDENTITY: 1.5
    LATENT_REGRESSION: 1.0
    MODE_SEEKING: 0.2
    DETECTION: 4.0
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
      SHARE: 0.4
      OPTS: [ADAPT.TRANSLATED_SOURCE, true]
