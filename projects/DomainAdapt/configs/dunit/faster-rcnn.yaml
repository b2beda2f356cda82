# Table 4's Faster R-CNN beside the translator. It has no anchors to pair, so no consistency loss.
_BASE_: dunit.yaml
ADAPT:
  STAGES:
    - NAME: translator
      SHARE: 0.8
      OPTS: [
        MODEL.META_ARCHITECTURE, JointTranslation, ADAPT.TERMS, [], ADAPT.OWN_DETECTOR, true,
        INPUT.MIN_SIZE_TEST, 216, INPUT.TRAIN_SIZE, [216, 216], INPUT.SCALE_JITTER, [1.0, 1.2],
        SOLVER.IMS_PER_BATCH, 16, SOLVER.OPTIMIZER, Adam, SOLVER.BASE_LR, 0.0001,
        SOLVER.MOMENTUM, 0.5, SOLVER.WEIGHT_DECAY, 0.0001,
        SOLVER.LR_SCHEDULER_NAME, WarmupHalfLinearLR,
      ]
    - {NAME: adapt, SHARE: 0.2, OPTS: [ADAPT.TRANSLATED_SOURCE, true]}
