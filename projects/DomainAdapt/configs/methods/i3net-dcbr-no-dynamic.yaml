# Table 4, "DCBR w/o Dynamic".
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  DCBR: {THETA: 0.0}
