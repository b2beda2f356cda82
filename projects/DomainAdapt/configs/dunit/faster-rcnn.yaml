# Table 4's Faster R-CNN. It has no anchors to pair, so the consistency loss is off.
_BASE_: dunit.yaml
FIT_TO_DATA:
  - TEST.DETECTIONS_PER_IMAGE
  - MODEL.RPN.PRE_NMS_TOPK_TRAIN
  - MODEL.RPN.POST_NMS_TOPK_TRAIN
  - MODEL.RPN.PRE_NMS_TOPK_TEST
  - MODEL.RPN.POST_NMS_TOPK_TEST
MODEL:
  DETECTOR: GeneralizedRCNN
  BACKBONE: {NAME: build_resnet_fpn_backbone}
  RESNETS: {OUT_FEATURES: [res2, res3, res4, res5]}
  FPN: {IN_FEATURES: [res2, res3, res4, res5]}
  ANCHOR_GENERATOR: {SIZES: [[32], [64], [128], [256], [512]]}
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 1000
  ROI_HEADS: {NAME: StandardROIHeads, IN_FEATURES: [p2, p3, p4, p5]}
  ROI_BOX_HEAD: {NAME: FastRCNNConvFCHead, NUM_FC: 2, POOLER_RESOLUTION: 7}
