# Table 4, alpha 1 and gamma 1. Taken literally, alpha 1 would give the background no weight, so
# this weighs both sides by 1, which Detectron2 writes as -1.
_BASE_: dunit.yaml
MODEL:
  RETINANET: {FOCAL_LOSS_ALPHA: -1.0, FOCAL_LOSS_GAMMA: 1.0}
