# INIT (Shen et al., 2019) in DUNIT's place.
_BASE_: dunit.yaml
ADAPT:
  TRANSLATOR: INITTranslator
