# CycleGAN (Zhu et al., 2017). Its detector is Table 5's DT.
_BASE_: dunit.yaml
ADAPT:
  TRANSLATOR: CycleGANTranslator
