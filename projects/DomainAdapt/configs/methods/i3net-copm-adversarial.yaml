# Table 4, "COPM w/ Adv".
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
  PATTERN: {DISTANCE: adversarial}
