# DUNIT at the paper's size. The translator trains at 216 pixels in batches of 16, with a RetinaNet
# of its own. A Faster R-CNN then trains on its translations. The paper gives no length for either.
_BASE_: ../Base-FasterRCNN-R50.yaml
SOLVER: {MAX_ITER: 100000}
ADAPT:
  START: 0.1  # the RetinaNet learns the source before it judges translations
  STAGES:
    - NAME: translator
      SHARE: 0.8
      OPTS: [
        MODEL.META_ARCHITECTURE, JointTranslation, ADAPT.TERMS, [], ADAPT.OWN_DETECTOR, true,
        MODEL.DETECTOR, RetinaNet, MODEL.BACKBONE.NAME, build_retinanet_timm_fpn_backbone,
        MODEL.FPN.IN_FEATURES, [res3, res4, res5], MODEL.RETINANET.SMOOTH_L1_LOSS_BETA, 0,
        MODEL.ANCHOR_GENERATOR.SIZES, [[16, 32], [48, 64], [96, 128], [192, 256], [384, 512]],
        INPUT.MIN_SIZE_TEST, 216, INPUT.TRAIN_SIZE, [216, 216], INPUT.SCALE_JITTER, [1.0, 1.2],
        SOLVER.IMS_PER_BATCH, 16, SOLVER.OPTIMIZER, Adam, SOLVER.BASE_LR, 0.0001,
        SOLVER.MOMENTUM, 0.5, SOLVER.WEIGHT_DECAY, 0.0001,
        SOLVER.LR_SCHEDULER_NAME, WarmupHalfLinearLR,
      ]
    - {NAME: adapt, SHARE: 0.2, OPTS: [ADAPT.TRANSLATED_SOURCE, true]}
