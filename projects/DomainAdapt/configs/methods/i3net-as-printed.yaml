# The paper's text where its released code differs: Eqs. 6 and 8, and a frozen F_mlc.
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  DCBR: {FREEZE_CLASSIFIER: true}
  PATTERN: {FUSION: projected, DISTANCE: euclidean}
