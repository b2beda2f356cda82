# The mean teacher with soft targets.
_BASE_: teacher.yaml
ADAPT:
  TEACHER: {SOFT: true}
