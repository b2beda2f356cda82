# A RetinaNet head on a frozen DINOv2-S. It is slow and places boxes loosely, but it recognises
# objects far from the source, so `auto` lets it label the target for the small detector.
_BASE_: Base-RetinaNet-R18.yaml
FIT_TO_DATA:  # all but the backbone
  - INPUT.MIN_SIZE_TEST
  - INPUT.MAX_SIZE_TEST
  - INPUT.TRAIN_SIZE
  - MODEL.ANCHOR_GENERATOR.SIZES
  - MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS
  - MODEL.FPN.OUT_CHANNELS
  - TEST.DETECTIONS_PER_IMAGE
  - MODEL.RETINANET.TOPK_CANDIDATES_TEST
MODEL:
  BACKBONE: {NAME: build_frozen_vit_backbone}
  TIMM: {NAME: vit_small_patch14_dinov2.lvd142m}
INPUT: {MOSAIC: 1.0, DEGRADE: 0.15, SCALE_JITTER: [0.7, 2.2], REUSE: 8}
SOLVER: {BASE_LR: 0.002, TRUNK_LR_FACTOR: 1.0}
ADAPT:
  STAGES: [{NAME: labeller, SHARE: 1.0}]
