# Domain Adaptive Faster R-CNN (Chen et al., 2018).
_BASE_: ../Base-FasterRCNN-R18.yaml
ADAPT:
  TERMS: [DAF]
