# The baseline: no target image is used.
_BASE_: ../Base-FasterRCNN-R50.yaml
ADAPT:
  TERMS: []
