# Both parts of Kim et al., 2019.
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [BackgroundScoreRegularization, WeakSelfTraining]
  START: 0.9  # self-training joins for the last steps, at the lower rate
