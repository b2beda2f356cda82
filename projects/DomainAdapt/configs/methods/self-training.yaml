# Three rounds in which the detector labels the target, and then learns from it beside the source.
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: []
  TARGET_COLORS: 0.6
  LABEL_AFTER: 200  # a younger detector misses and misplaces too much to teach itself
  STAGES:
    - NAME: burn-in
      SHARE: 0.2
      OPTS: [ADAPT.TERMS, [], ADAPT.TARGET_COLORS, 0, SOLVER.LR_SCHEDULER_NAME, WarmupMultiStepLR, SOLVER.STEPS, []]
    - NAME: first-round
      SHARE: 0.27
      OPTS: &round [ADAPT.LABELLED_TARGET, true, SOLVER.LR_SCHEDULER_NAME, WarmupMultiStepLR, SOLVER.STEPS, []]
    - NAME: second-round
      SHARE: 0.23
      OPTS: *round
    - NAME: adapt
      SHARE: 0.3
      OPTS: [ADAPT.LABELLED_TARGET, true]
