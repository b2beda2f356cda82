# SWDA (Saito et al., 2019): strong pixel-level and weak image-level alignment.
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [PixelAdversarial, ImageAdversarial]
  IMAGE: {FOCAL_GAMMA: 5.0, SOURCE_WEIGHT: 0.5, TARGET_WEIGHT: 0.5}
