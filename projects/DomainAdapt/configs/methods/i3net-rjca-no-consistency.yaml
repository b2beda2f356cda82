# Table 4, "RJCA w/o PR".
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  RJCA: {GAMMA: 0.0}
