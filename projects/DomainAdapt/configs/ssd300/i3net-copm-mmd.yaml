# Table 4, "COPM w/ MMD".
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  PATTERN: {DISTANCE: mmd}
