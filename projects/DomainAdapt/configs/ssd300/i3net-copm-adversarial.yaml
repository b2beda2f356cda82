# Table 4, "COPM w/ Adv".
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  PATTERN: {DISTANCE: adversarial}
