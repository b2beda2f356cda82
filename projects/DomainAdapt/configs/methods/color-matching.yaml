# The baseline for translators: half of the source takes the colours of target images.
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: []
  TRANSLATOR: ColorMatching
  TRANSLATED_SHARE: 0.5
  STAGES:
    - NAME: burn-in
      SHARE: 0.4
      OPTS: [SOLVER.LR_SCHEDULER_NAME, WarmupMultiStepLR, SOLVER.STEPS, []]
    - NAME: adapt
      SHARE: 0.6
      OPTS: [ADAPT.TRANSLATED_SOURCE, true]
