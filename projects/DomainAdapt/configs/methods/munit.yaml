# MUNIT (Huang et al., 2018) in DUNIT's place.
_BASE_: dunit.yaml
ADAPT:
  TRANSLATOR: MUNITTranslator
