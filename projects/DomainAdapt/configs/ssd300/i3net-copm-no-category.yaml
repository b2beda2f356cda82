# Table 4, "COPM w/o C".
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  PATTERN: {FUSION: none}
