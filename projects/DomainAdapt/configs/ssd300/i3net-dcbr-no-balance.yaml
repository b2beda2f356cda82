# Table 4, "DCBR w/o CB".
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  DCBR: {THETA: 1.0}
