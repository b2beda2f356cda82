# Table 3, "w/o IC".
_BASE_: dunit.yaml
ADAPT:
  TRANSLATION: {INSTANCE_CONSISTENCY: 0.0}
