# Adversarial background score regularisation (Kim et al., 2019).
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [BackgroundScoreRegularization]
