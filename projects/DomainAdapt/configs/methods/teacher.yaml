# Self-training with a mean teacher.
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [MeanTeacher]
