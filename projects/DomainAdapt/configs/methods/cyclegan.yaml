# CycleGAN (Zhu et al., 2017) in DUNIT's place.
_BASE_: dunit.yaml
ADAPT:
  TRANSLATOR: CycleGANTranslator
