"""The keys that DomainAdapt adds to Detectron2's config. docs/configuration.md describes them."""

from detectron2.config import CfgNode

from .. import host
from ..plugins import CONFIG_EXTENSIONS


def add_domain_adapt_config(cfg: CfgNode) -> None:
    """Adds DomainAdapt's keys to `cfg`, and picks the device for this machine."""
    cfg.SEED = 0
    cfg.FIT_TO_DATA = []  # keys to set from the source data; setting a key takes it off the list
    _add_model(cfg.MODEL)
    _add_data(cfg)
    _add_solver(cfg.SOLVER)
    cfg.TEST.TILES = True  # for an image far larger than INPUT.SOURCE_SIZE
    cfg.TEST.TRANSLATION = CfgNode()
    cfg.TEST.TRANSLATION.INPUTS = 100
    cfg.TEST.TRANSLATION.STYLES = 10  # an input, for IS and CIS
    cfg.TEST.TRANSLATION.PAIRS = 19  # an input, for LPIPS
    cfg.TEST.TRANSLATION.DETECTOR = ""  # judges how objects survive; the translator's own if empty
    cfg.ADAPT = CfgNode()
    _add_adaptation(cfg.ADAPT)
    _add_baselines(cfg.ADAPT)
    for add_keys in CONFIG_EXTENSIONS:
        add_keys(cfg)


def _add_model(model: CfgNode) -> None:
    model.DEVICE = host.default_device()
    model.PRECISION = "auto"  # or fp32, bf16, fp16
    model.FAST_CPU_CONV = True  # Winograd and other quick convolutions, for a CPU in fp32
    model.DETECTOR = "RetinaNet"  # what DomainAdaptiveDetector wraps
    model.CLASS_NAMES = []  # the classes of MODEL.WEIGHTS, for a file that does not name them
    model.THRESHOLDS = []  # by class, the score at which a detection counts; a run chooses them

    # Above 0, each box takes this many anchors, in place of RETINANET.IOU_THRESHOLDS.
    model.RETINANET.ANCHORS_PER_BOX = 0
    model.RETINANET.IOU_AWARE = False  # an object's score is taught to be the IoU of its box

    model.TIMM = CfgNode()
    model.TIMM.NAME = "resnet18.tv_in1k"
    model.TIMM.PRETRAINED = True
    model.TIMM.FOLDER = ""  # holds the hub's model.safetensors, for a machine with no network

    model.DUNIT = CfgNode()  # the other translators are built of the same parts
    model.DUNIT.WIDTH = 64
    model.DUNIT.BLOCKS = 3
    model.DUNIT.MAX_INSTANCES = 8  # an image; 0 leaves plain DRIT
    model.DUNIT.CROP_SIZE = 64
    model.DUNIT.RETOUCH = False  # the generators change their input, instead of drawing anew
    model.DUNIT.REAL_COLORS = False  # with RETOUCH, a style has one real image's colours
    model.DUNIT.CRITIC = ""  # a timm network whose maps the discriminators judge, not pixels

    model.TRANSFORMERS = CfgNode()  # all but the last three come with a model of that library
    model.TRANSFORMERS.CONFIG = ""  # its config.json
    model.TRANSFORMERS.PROMPT = ""  # as JSON, the tokens that an open-vocabulary one is given
    model.TRANSFORMERS.COLUMNS = []  # for each class, which logits are its own
    model.TRANSFORMERS.NUM_CLASSES = 0
    model.TRANSFORMERS.INPUT_SIZE = ()  # (height, width), where it takes only one
    model.TRANSFORMERS.PAD_TO_SQUARE = False
    model.TRANSFORMERS.TEST_AUGMENTATIONS = []  # of grey and tiles: more passes, which are fused
    model.TRANSFORMERS.SCORE_THRESH_TEST = 0.01
    model.TRANSFORMERS.NMS_THRESH_TEST = 1.0

    model.SSD = CfgNode()
    model.SSD.NUM_CLASSES = 20
    model.SSD.ANCHOR_SIZES = [30.0, 60.0, 111.0, 162.0, 213.0, 264.0, 315.0]
    model.SSD.IOU_THRESHOLD = 0.5
    model.SSD.NEGATIVES_PER_POSITIVE = 3
    model.SSD.SCORE_THRESH_TEST = 0.01
    model.SSD.TOPK_CANDIDATES_TEST = 400  # a class
    model.SSD.NMS_THRESH_TEST = 0.45


def _add_data(cfg: CfgNode) -> None:
    cfg.DATASETS.TARGET = ()  # unlabelled; TRAIN is the source
    cfg.DATASETS.LABELLED_TARGET = ()  # a few target images with labels, to train on
    cfg.DATASETS.LABELLED_TARGET_SHARE = 0.3  # of the labelled images that training shows
    cfg.DATASETS.CLASSES = []  # for a run with no labelled images
    cfg.DATASETS.MODEL_LABELLED = (
        0  # the target images that stand in for those; 0 goes by the budget
    )
    cfg.DATASETS.PAIR = ""  # a registered pair or a folder; fills TRAIN, TARGET and TEST
    cfg.DATASETS.CLASS_MAP = ""
    cfg.DATASETS.SKIP_BAD_IMAGES = False
    cfg.DATASETS.EXIF_BOXES = "auto"  # or upright, stored: the pixels that boxes were drawn on
    cfg.DATALOADER.AUTO_WORKERS = True  # chosen for the host; setting NUM_WORKERS turns this off
    cfg.DATALOADER.CACHE_MB = 1024  # of decoded training images, for a process and its workers

    cfg.INPUT.TRAIN_SIZE = ()  # (height, width); empty: the usual source image at test size
    cfg.INPUT.SOURCE_SIZE = ()  # (height, width) of a large source image; a run fills it in
    cfg.INPUT.FRAMING = "jitter"  # or ssd: zoom out, crop by IoU, warp
    cfg.INPUT.SCALE_JITTER = (0.8, 1.25)  # times the test size
    cfg.INPUT.STRETCH = 1.0  # a view is up to this many times too wide or too tall
    cfg.INPUT.MASK_SHARE = 0.3  # of the blocks of a masked view
    cfg.INPUT.COLOR_JITTER = 1.0  # times SSD's photometric distortion
    cfg.INPUT.DEGRADE = 0.0  # the chance of each of greyscale, blur and noise
    cfg.INPUT.MOSAIC = 0.0  # the share of labelled views that join crops of four images
    cfg.INPUT.PASTE = 0  # a labelled view gets up to this many objects of other images
    cfg.INPUT.CLOSE_MOSAIC = 0.0  # this last share of a run has no mosaics and no pasting
    cfg.INPUT.REUSE = 1  # how often a stage shows each view, which pays with a frozen backbone


def _add_solver(solver: CfgNode) -> None:
    solver.OPTIMIZER = "SGD"  # or Adam, AdamW
    solver.TRUNK_LR_FACTOR = 1.0  # for the pretrained part of the detector; 0 freezes it
    solver.AVERAGE = 0.0  # a stage leaves the mean of the weights over this last share of it
    solver.MINUTES = 0.0  # when set, a short timing turns it into MAX_ITER
    solver.STAGE_STEPS = []  # what each stage trains for, where that is not its share of MAX_ITER
    solver.ACCUMULATE = 1  # passes that each process splits its share of a batch into
    solver.CHECKPOINT_SECONDS = 120.0  # saves this often, and every CHECKPOINT_PERIOD steps

    solver.DISCRIMINATOR = CfgNode()
    solver.DISCRIMINATOR.BASE_LR = 0.0  # 0 trains them like the rest, as the papers do
    solver.DISCRIMINATOR.MOMENTUM = 0.5
    solver.DISCRIMINATOR.WEIGHT_DECAY = 0.0


def _add_adaptation(adapt: CfgNode) -> None:
    adapt.TERMS = []
    # Each stage has a NAME, a SHARE of the steps, and OPTS: KEY VALUE pairs that hold in it alone.
    adapt.STAGES = [{"NAME": "train", "SHARE": 1.0}]
    adapt.TRANSLATED_SOURCE = False  # trains on the source as TRANSLATOR redraws it
    adapt.TRANSLATED_SHARE = 1.0  # of that source; the rest is as it was
    adapt.TRANSLATOR = "DUNITTranslator"
    adapt.OWN_DETECTOR = False  # the one that trains with a translator is not handed on
    adapt.LABELLED_TARGET = False  # also trains on the target, as labelled when the stage starts
    adapt.LABEL_AFTER = 0  # steps; a stage that starts sooner labels only with a labeller
    adapt.LABELLED_SHARE = 0.5  # of the images of such a stage
    adapt.TARGET_COLORS = 0.0  # the share of views that take a target image's mean and spread
    adapt.FRAME_LIKE_SOURCE = False  # for terms that read the target; docs/methods.md says how
    adapt.SELECT = False  # keeps the stage's detector that does best on the target, by no labels
    # The share of a stage that passes before the terms that trust predictions begin.
    adapt.START = 2 / 7
    adapt.RAMP = 0.0  # the share of a stage over which reversed gradients grow from nothing
    # RetinaNet has no background class; a pixel is background when no score is above this.
    adapt.BACKGROUND_SCORE = 0.3

    # They label the target once: pretrained detectors, files of predictions, registered labellers.
    adapt.LABELLERS = []
    adapt.PRETRAINED = ""  # the labeller where that list is empty; a run can do without it
    adapt.LABELLER_IMAGES = 0  # of the source, to examine those on; 0 chooses by the budget
    adapt.LABELLER_SIZE = 0  # the shortest side that those detectors run at; 0 chooses

    adapt.GUARD = CfgNode()  # keeps pseudo-labels out of training until their maker is good enough
    adapt.GUARD.HELD_OUT = 0  # source images to examine labellers on; 0 trusts every labeller
    adapt.GUARD.MIN_AP50 = 50.0  # for a class to be pseudo-labelled

    adapt.LABELLER = CfgNode()  # may take the place of the first of two labelled stages
    adapt.LABELLER.CONFIG = ""
    adapt.LABELLER.BELOW = 0.85  # augmentation consistency on the target, over that on the source
    adapt.LABELLER.MIN_STEPS = 150  # with a shorter stage it would learn too little

    adapt.PIXEL = CfgNode()
    adapt.PIXEL.IN_FEATURE = "res3"
    adapt.PIXEL.WEIGHT = 0.5  # a domain
    adapt.PIXEL.WIDTH = 256
    adapt.PIXEL.REVERSAL = 1.0  # times the gradient that reaches the features

    adapt.IMAGE = CfgNode()
    adapt.IMAGE.IN_FEATURE = "p3"
    adapt.IMAGE.SOURCE_WEIGHT = 0.05
    adapt.IMAGE.TARGET_WEIGHT = 0.025
    adapt.IMAGE.FOCAL_GAMMA = 0.0
    adapt.IMAGE.WIDTH = 256
    adapt.IMAGE.REVERSAL = 1.0
    adapt.IMAGE.JOINT_NORM = False  # batch norm sees both domains at once, and so keeps their shift

    adapt.DCBR = CfgNode()
    adapt.DCBR.TAU = 0.5
    adapt.DCBR.THETA = 0.5
    adapt.DCBR.FREEZE_CLASSIFIER = False  # from START on, as in the paper

    adapt.PATTERN = CfgNode()
    adapt.PATTERN.IN_FEATURE = "p3"
    adapt.PATTERN.WEIGHT = 1.0
    adapt.PATTERN.FUSION = "exact"  # or projected (Eq. 6), none
    adapt.PATTERN.DISTANCE = "mse"  # or euclidean (Eq. 8), mmd, adversarial

    adapt.TRANSLATION = CfgNode()  # loss weights; a translator takes those of its own losses
    adapt.TRANSLATION.GAN = 1.0
    adapt.TRANSLATION.CONTENT_GAN = 1.0
    adapt.TRANSLATION.RECONSTRUCTION = 10.0
    adapt.TRANSLATION.CROSS_CYCLE = 10.0
    adapt.TRANSLATION.STYLE_KL = 0.01
    adapt.TRANSLATION.CONTENT_NORM = 0.01
    adapt.TRANSLATION.LATENT_REGRESSION = 10.0
    adapt.TRANSLATION.CONTENT_REGRESSION = 1.0
    adapt.TRANSLATION.IDENTITY = 5.0
    adapt.TRANSLATION.MODE_SEEKING = 0.0
    adapt.TRANSLATION.DETECTION = 1.0
    adapt.TRANSLATION.INSTANCE_CONSISTENCY = 1.0

    adapt.TEACHER = CfgNode()
    adapt.TEACHER.WEIGHT = 1.0
    adapt.TEACHER.SOFT = False  # teaches its scores and boxes for every anchor, not its detections
    adapt.TEACHER.MOMENTUM = 0.99  # a quicker teacher drifts with its student's mistakes
    adapt.TEACHER.THRESHOLD_SHARE = 0.75  # of the teacher's usual best score in an image
    adapt.TEACHER.THRESHOLD_FLOOR = 0.25
    adapt.TEACHER.DOUBT = 0.6  # of the threshold; detections between the two are ignored
    adapt.TEACHER.NEGATIVES = True  # False teaches no background in the target

    adapt.RJCA = CfgNode()
    adapt.RJCA.IN_FEATURES = ["p4", "p5"]
    adapt.RJCA.JOINT = True  # False aligns prototypes at the first level alone
    adapt.RJCA.WEIGHT = 1.0
    adapt.RJCA.DETACH_SOURCE = False  # True moves only the target's prototypes
    adapt.RJCA.RHO = 0.7
    adapt.RJCA.GAMMA = 0.1
    adapt.RJCA.TEMPERATURE = 2.0
    adapt.RJCA.ANCHORS = "mean"  # or best: which of a pixel's anchors give its prediction


def _add_baselines(adapt: CfgNode) -> None:
    adapt.WST = CfgNode()
    adapt.WST.WEIGHT = 1.0
    adapt.WST.THRESHOLD = 0.8  # the reliability that a pseudo-label needs

    adapt.BSR = CfgNode()
    adapt.BSR.IN_FEATURE = "res3"  # where its gradient is reversed
    adapt.BSR.WEIGHT = 1.0
    adapt.BSR.BACKGROUND = 0.5  # the score that the head is pulled to, and the features from
    adapt.BSR.FOCAL_GAMMA = 2.0

    adapt.HTCN = CfgNode()
    adapt.HTCN.IN_FEATURE = "res5"  # of its last discriminator; the others read PIXEL's and IMAGE's
    adapt.HTCN.MIDDLE_WEIGHT = 0.075  # a domain

    adapt.DAF = CfgNode()  # its image-level discriminator reads IMAGE.IN_FEATURE, as DARL's does
    adapt.DAF.WEIGHT = 0.1
    adapt.DAF.REGIONS = 64  # an image

    adapt.DARL = CfgNode()
    adapt.DARL.WEIGHT = 0.1

    adapt.DAOD = CfgNode()
    adapt.DAOD.WEIGHT = 1.0
