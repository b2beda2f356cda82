# A Faster R-CNN at 600 pixels, as in the DUNIT paper's Table 5. That paper names no backbone or
# schedule: this is torchvision's ResNet-50 with an FPN, on Domain Adaptive Faster R-CNN's schedule.
VERSION: 2
FIT_TO_DATA:
  - TEST.DETECTIONS_PER_IMAGE
  - MODEL.RPN.PRE_NMS_TOPK_TRAIN
  - MODEL.RPN.POST_NMS_TOPK_TRAIN
  - MODEL.RPN.PRE_NMS_TOPK_TEST
  - MODEL.RPN.POST_NMS_TOPK_TEST
MODEL:
  META_ARCHITECTURE: DomainAdaptiveDetector
  DETECTOR: GeneralizedRCNN
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE: {NAME: build_timm_fpn_backbone, FREEZE_AT: 2}
  TIMM: {NAME: resnet50.tv_in1k}
  FPN: {IN_FEATURES: [res2, res3, res4, res5]}
  ANCHOR_GENERATOR: {SIZES: [[32], [64], [128], [256], [512]]}
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 1000
  ROI_HEADS: {NAME: StandardROIHeads, IN_FEATURES: [p2, p3, p4, p5]}
  ROI_BOX_HEAD: {NAME: FastRCNNConvFCHead, NUM_FC: 2, POOLER_RESOLUTION: 7}
INPUT:
  FORMAT: RGB
  MIN_SIZE_TEST: 600
  SCALE_JITTER: [1.0, 1.0]
  COLOR_JITTER: 0.0
ADAPT:
  FRAME_LIKE_SOURCE: true
  IMAGE: {IN_FEATURE: res4}
SOLVER:
  IMS_PER_BATCH: 4  # of each domain
  BASE_LR: 0.004
  WEIGHT_DECAY: 0.0005
  STEPS: [0.7143]
  MAX_ITER: 20000
