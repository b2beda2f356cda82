# The DUNIT paper's setting.
_BASE_: ../dunit/dunit.yaml
DATASETS:
  PAIR: voc_to_comic
