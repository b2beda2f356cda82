# Weak self-training (Kim et al., 2019).
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [WeakSelfTraining]
  STAGES:  # it tunes a finished detector
    - {NAME: burn-in, SHARE: 0.96, OPTS: [ADAPT.TERMS, []]}
    - {NAME: adapt, SHARE: 0.04, OPTS: [ADAPT.START, 0, SOLVER.BASE_LR, 0.00001, SOLVER.STEPS, []]}
