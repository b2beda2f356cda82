# DUNIT at the paper's size: 216 pixels, batches of 16, and a RetinaNet on ResNet-50. The paper
# gives no length for training.
_BASE_: ../Base-RetinaNet-R50.yaml
INPUT:
  MIN_SIZE_TEST: 216
  TRAIN_SIZE: [216, 216]
  SCALE_JITTER: [1.0, 1.2]
SOLVER:
  MAX_ITER: 100000
ADAPT:
  STAGES:
    - NAME: burn-in
      SHARE: 0.1
    - NAME: translator
      SHARE: 0.8
      OPTS: [
        MODEL.META_ARCHITECTURE, DUNIT, INPUT.COLOR_JITTER, 0,
        SOLVER.OPTIMIZER, Adam, SOLVER.BASE_LR, 0.0001, SOLVER.MOMENTUM, 0.5,
        SOLVER.LR_SCHEDULER_NAME, WarmupHalfLinearLR,
      ]
    - NAME: adapt
      SHARE: 0.1
      OPTS: [ADAPT.TRANSLATED_SOURCE, true]
