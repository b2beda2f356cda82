# Table 4, "RJCA w/o PR".
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  RJCA: {GAMMA: 0.0}
