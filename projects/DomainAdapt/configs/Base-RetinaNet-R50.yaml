# The architecture of Detectron2's retinanet_R_50_FPN, so that its model-zoo weights load.
VERSION: 2
FIT_TO_DATA: [TEST.DETECTIONS_PER_IMAGE, MODEL.RETINANET.TOPK_CANDIDATES_TEST]
MODEL:
  META_ARCHITECTURE: DomainAdaptiveDetector
  DETECTOR: RetinaNet
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-50.pkl
  BACKBONE: {NAME: build_retinanet_resnet_fpn_backbone}
  RESNETS: {DEPTH: 50, OUT_FEATURES: [res3, res4, res5]}
  FPN: {IN_FEATURES: [res3, res4, res5]}
  RETINANET: {SMOOTH_L1_LOSS_BETA: 0.0}
  ANCHOR_GENERATOR:
    SIZES:
      - [32, 40.317, 50.797]
      - [64, 80.635, 101.594]
      - [128, 161.27, 203.187]
      - [256, 322.54, 406.375]
      - [512, 645.08, 812.749]
ADAPT:
  RJCA: {ANCHORS: best}
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.01
  STEPS: [0.667, 0.889]
  MAX_ITER: 90000
