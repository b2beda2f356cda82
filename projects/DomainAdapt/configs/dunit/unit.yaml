# UNIT (Liu et al., 2017).
_BASE_: dunit.yaml
ADAPT:
  TRANSLATOR: UNITTranslator
