_BASE_: ../methods/auto.yaml
SOLVER: {MAX_ITER: 20000, IMS_PER_BATCH: 8}
ADAPT: {PRETRAINED: ''}  # the published methods had no COCO labels
DATASETS:
  PAIR: init_night_to_sunny
