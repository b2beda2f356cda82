# The baseline: no target image is used.
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: []
