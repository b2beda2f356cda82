# Table 5's DAF: Domain Adaptive Faster R-CNN (Chen et al., 2018).
_BASE_: ../Base-FasterRCNN-R50.yaml
ADAPT:
  TERMS: [DAF]
