# Table 1, "w/o COPM".
_BASE_: ../Base-RetinaNet-R18.yaml
ADAPT:
  TERMS: [DCBR, RJCA]
