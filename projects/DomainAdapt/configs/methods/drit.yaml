# DRIT (Lee et al., 2018): the same translator, unaware of objects.
_BASE_: dunit.yaml
MODEL:
  DUNIT: {MAX_INSTANCES: 0}
ADAPT:
  TRANSLATION: {DETECTION: 0.0, INSTANCE_CONSISTENCY: 0.0}
