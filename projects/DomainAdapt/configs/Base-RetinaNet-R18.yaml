# A small RetinaNet that learns in minutes on two cores. On a GPU, FIT_TO_DATA enlarges it.
_BASE_: Base-Schedule.yaml
VERSION: 2
FIT_TO_DATA:
  - INPUT.MIN_SIZE_TEST
  - INPUT.MAX_SIZE_TEST
  - INPUT.TRAIN_SIZE
  - MODEL.ANCHOR_GENERATOR.SIZES
  - MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS
  - MODEL.TIMM.NAME
  - MODEL.FPN.OUT_CHANNELS
  - TEST.DETECTIONS_PER_IMAGE
  - MODEL.RETINANET.TOPK_CANDIDATES_TEST
MODEL:
  META_ARCHITECTURE: DomainAdaptiveDetector
  DETECTOR: RetinaNet
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE: {NAME: build_retinanet_timm_fpn_backbone, FREEZE_AT: 2}
  TIMM: {NAME: resnet18.tv_in1k}
  FPN: {IN_FEATURES: [res3, res4, res5], OUT_CHANNELS: 64, NORM: GN}
  RETINANET:
    NUM_CONVS: 1
    BBOX_REG_LOSS_TYPE: giou
    ANCHORS_PER_BOX: 9
    IOU_AWARE: true
    FOCAL_LOSS_ALPHA: -1.0
INPUT:
  FORMAT: RGB
  SCALE_JITTER: [0.55, 1.9]
SOLVER:
  BASE_LR: 0.0015
  TRUNK_LR_FACTOR: 0.1
  DISCRIMINATOR: {BASE_LR: 0.002}
ADAPT:
  PIXEL: {WIDTH: 128}
  IMAGE: {WIDTH: 64, IN_FEATURE: res4}  # after group norm, a map's mean tells F_mlc nothing
  WST:
    THRESHOLD: 0.4  # its scores are lower than a softmax's
    WEIGHT: 0.1  # at 1 its cross-entropy outweighs the focal loss, and false labels multiply
  RJCA: {IN_FEATURES: [p3, p4]}  # on images this small, few objects reach p5
