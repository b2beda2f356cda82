# Table 1, "w/o DCBR".
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [PixelAdversarial, PatternMatching, RJCA]
