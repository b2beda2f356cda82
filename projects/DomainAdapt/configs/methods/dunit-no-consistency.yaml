# DUNIT without its instance consistency loss (the paper's Table 3).
_BASE_: dunit.yaml
ADAPT:
  TRANSLATION: {INSTANCE_CONSISTENCY: 0.0}
