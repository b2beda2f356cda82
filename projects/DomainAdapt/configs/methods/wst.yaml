# Weak self-training (Kim et al., 2019).
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [WeakSelfTraining]
