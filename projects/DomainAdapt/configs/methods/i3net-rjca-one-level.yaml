# Table 4, "RJCA w/o J".
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  RJCA: {JOINT: false}
