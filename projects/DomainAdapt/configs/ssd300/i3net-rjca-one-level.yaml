# Table 4, "RJCA w/o J".
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  RJCA: {JOINT: false}
