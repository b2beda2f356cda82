# MUNIT (Huang et al., 2018), with the cycle loss that its street scenes have.
_BASE_: dunit.yaml
ADAPT:
  TRANSLATOR: MUNITTranslator
  TRANSLATION: {LATENT_REGRESSION: 1.0}
