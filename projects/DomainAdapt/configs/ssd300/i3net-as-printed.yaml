# The paper's text where its released code differs: Eqs. 6 and 8, Eq. 14's weights, and a frozen F_mlc.
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  IMAGE: {TARGET_WEIGHT: 0.05}
  PIXEL: {WEIGHT: 1.0}
  DCBR: {FREEZE_CLASSIFIER: true}
  PATTERN: {FUSION: projected, DISTANCE: euclidean}
