# I³Net (Chen et al., 2021). COPM is PixelAdversarial with PatternMatching.
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [DCBR, PixelAdversarial, PatternMatching, RJCA]
