# Table 1, "w/o DCBR".
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [PixelAdversarial, PatternMatching, RJCA]
