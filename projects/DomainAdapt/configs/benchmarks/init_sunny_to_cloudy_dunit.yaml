# The DUNIT paper's setting.
_BASE_: ../dunit/dunit.yaml
DATASETS:
  PAIR: init_sunny_to_cloudy
