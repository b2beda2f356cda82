# The DUNIT paper's setting.
_BASE_: ../dunit/dunit.yaml
DATASETS:
  PAIR: init_night_to_sunny
