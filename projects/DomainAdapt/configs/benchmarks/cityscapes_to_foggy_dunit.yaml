# DUNIT at its paper's settings, on a pair that the paper does not use.
_BASE_: ../dunit/dunit.yaml
DATASETS:
  PAIR: cityscapes_to_foggy
