# Table 1, "w/o COPM".
_BASE_: ../Base-SSD300.yaml
ADAPT:
  TERMS: [DCBR, RJCA]
