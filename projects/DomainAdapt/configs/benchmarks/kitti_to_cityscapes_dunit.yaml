# The DUNIT paper's setting.
_BASE_: ../dunit/dunit.yaml
DATASETS:
  PAIR: kitti_to_cityscapes
