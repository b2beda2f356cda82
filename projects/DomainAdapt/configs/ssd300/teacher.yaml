# Self-training with a mean teacher.
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [MeanTeacher]
