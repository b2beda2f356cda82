# The baseline: no target image is used.
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: []
