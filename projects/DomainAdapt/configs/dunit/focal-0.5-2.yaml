# Table 4, alpha 0.5 and gamma 2.
_BASE_: dunit.yaml
MODEL:
  RETINANET: {FOCAL_LOSS_ALPHA: 0.5}
