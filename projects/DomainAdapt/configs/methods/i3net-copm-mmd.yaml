# Table 4, "COPM w/ MMD".
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  PATTERN: {DISTANCE: mmd}
