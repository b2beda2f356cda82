# Table 1, "w/o RJCA".
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching]
