# A schedule for any budget, which `domainadapt adapt` uses unless a config has stages of its own.
# Burn-in holds the rate and the second stage anneals it, so methods differ in their terms alone.
VERSION: 2
ADAPT:
  STAGES:
    - NAME: burn-in
      SHARE: 0.4
      OPTS: [ADAPT.TERMS, [], SOLVER.LR_SCHEDULER_NAME, WarmupMultiStepLR, SOLVER.STEPS, []]
    - NAME: adapt
      SHARE: 0.6
  START: 0.0  # burn-in has already made the predictions worth trusting
  FRAME_LIKE_SOURCE: true
  RAMP: 0.3
  PIXEL: {REVERSAL: 0.3}
  IMAGE: {JOINT_NORM: true}
  RJCA: {ANCHORS: best, DETACH_SOURCE: true}
INPUT: {MOSAIC: 0.6, PASTE: 8, CLOSE_MOSAIC: 0.25, STRETCH: 1.8, DEGRADE: 0.1}
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 4  # of each domain
  BASE_LR: 0.0003
  TRUNK_LR_FACTOR: 0.2
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 20
  AVERAGE: 0.25
  MAX_ITER: 1000
  CLIP_GRADIENTS: {ENABLED: true, CLIP_TYPE: norm, CLIP_VALUE: 5.0}
