# Table 4, "DCBR w/o Dynamic".
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  DCBR: {THETA: 0.0}
