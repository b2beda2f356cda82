# INIT (Shen et al., 2019).
_BASE_: munit.yaml
ADAPT:
  TRANSLATOR: INITTranslator
