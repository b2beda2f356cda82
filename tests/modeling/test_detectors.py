import pytest
import timm
import torch
from safetensors.torch import save_file

from domain_adapt import InputError
from domain_adapt.modeling.backbones.timm_backbones import TimmBackbone
from helpers import record, tiny_model

pytestmark = pytest.mark.usefixtures("storage")
both_detectors = pytest.mark.parametrize("config", ["Base-RetinaNet-R18.yaml", "Base-SSD300.yaml"])


@both_detectors
def test_the_seam_gives_the_ordinary_models_results(config):
    opts = ["MODEL.RETINANET.SCORE_THRESH_TEST", 0, "MODEL.RETINANET.IOU_AWARE", False]
    detector = tiny_model(config, *opts).detector
    records = [record([[10, 10, 60, 70]], [1])]
    with torch.no_grad():
        expected = detector.model(records)
        torch.testing.assert_close(
            detector.losses(detector(records), records), expected, rtol=1e-3, atol=0
        )
        scores = detector.eval().model(records)[0]["instances"].scores
    torch.testing.assert_close(
        detector.detect(records)[0].scores[:10], scores[:10], rtol=1e-3, atol=0
    )


@both_detectors
def test_one_levels_logits_are_the_heads(config):
    detector = tiny_model(config).detector
    with torch.no_grad():
        outputs = detector([record()])
        alone = [detector.class_logits(outputs, level) for level in detector.levels]
        detector.predict(outputs)
    torch.testing.assert_close(alone, [detector.class_logits(outputs, x) for x in detector.levels])
    assert all(logits.shape[3] == 4 for logits in alone)


@pytest.mark.parametrize(
    "config", ["Base-RetinaNet-R18.yaml", "Base-SSD300.yaml", "Base-FasterRCNN-R18.yaml"]
)
def test_a_guessed_box_teaches_its_class_and_not_its_edges(config):
    detector = tiny_model(config).detector
    head = [value for name, value in detector.named_parameters() if "bbox_pred" in name]

    def learn(*guessed):
        torch.manual_seed(0)
        records = [record([[4, 4, 40, 50], [50, 40, 90, 90]], [0, 2]), record()]
        records[0]["instances"].gt_class_only = torch.tensor(guessed)
        losses = detector.losses(detector(records), records, pseudo=True)
        gradients = torch.autograd.grad(losses["loss_box_reg"], head)
        return losses["loss_cls"], torch.cat([each.flatten() for each in gradients])

    both, first, second, neither = (learn(a, b) for a in (False, True) for b in (False, True))
    assert neither[0] == both[0]
    assert not neither[1].any()
    assert first[1].any()
    assert second[1].any()
    torch.testing.assert_close(first[1] + second[1], both[1], rtol=1e-3, atol=1e-5)


@both_detectors
def test_an_ignore_region_is_neither_object_nor_background(config):
    detector = tiny_model(config, "MODEL.ANCHOR_GENERATOR.SIZES", [[48]]).detector
    size, box = (304, 304), [[10, 10, 60, 70]]
    with torch.no_grad():
        outputs = detector([record(size=size)])

    def gradient_by_cell(**labels):
        """The size of the gradient on the finest class map, with every anchor a hard negative."""
        detector.model.negative_ratio = 10**4
        loss = detector.losses(outputs, [record(box, [0], size, **labels)])["loss_cls"]
        return torch.autograd.grad(loss, outputs.class_maps[detector.levels[0]])[0][0].abs().sum(0)

    plain, spared = gradient_by_cell(), gradient_by_cell(ignore=[[0, 0, 304, 150]])
    assert plain[2:12, 24:34].all()
    assert not spared[5:8, 24:30].any()
    assert spared[36:].all()
    over_everything = gradient_by_cell(ignore=[[-500, -500, 900, 900]])
    assert over_everything[:9, :8].any(), "an object inside a region is still learnt"
    assert not over_everything[20:].any()


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3_small_100", "convnext_atto"])
def test_timm_backbones(name):
    network = timm.create_model(name, features_only=True)
    backbone, images = TimmBackbone(network, freeze_at=2).train(), torch.randn(2, 3, 64, 64)
    maps = backbone(images)
    for level, shape in backbone.output_shape().items():
        assert maps[level].shape[1:3] == (shape.channels, 64 // shape.stride)
    assert not maps["res2"].requires_grad
    assert maps["res3"].requires_grad
    torch.testing.assert_close(maps["res5"], network.eval()(images)[-1])


def test_pretrained_weights_from_a_folder(tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    save_file(state, tmp_path / "model.safetensors")
    options = ["MODEL.TIMM.PRETRAINED", True, "MODEL.TIMM.FOLDER"]
    model = tiny_model("Base-RetinaNet-R18.yaml", *options, tmp_path, "SEED", 1)
    assert next(model.detector.trunk_parameters()).equal(state["conv1.0.weight"])
    with pytest.raises(InputError, match=r"MODEL\.TIMM\.FOLDER"):
        tiny_model("Base-RetinaNet-R18.yaml", *options, tmp_path / "nowhere")


def test_faster_rcnn_through_the_seam():
    detector, records = (
        tiny_model("Base-FasterRCNN-R18.yaml").detector,
        [record([[10, 10, 60, 70]], [1])],
    )

    def seeded(losses):
        torch.manual_seed(0)
        return losses()

    expected = seeded(lambda: detector.model(records))
    torch.testing.assert_close(
        seeded(lambda: detector.losses(detector(records), records)), expected
    )
    records = [record(ignore=[[-500, -500, 900, 900]])]
    assert not any(detector.losses(detector(records), records).values())


@pytest.mark.usefixtures("storage")
@pytest.mark.parametrize("kind", ["smooth_l1", "giou", "diou", "ciou"])
def test_the_box_loss_is_detectron2s(kind):
    opts = ["MODEL.RETINANET.BBOX_REG_LOSS_TYPE", kind]
    detector = tiny_model("Base-RetinaNet-R18.yaml", *opts).detector
    detector.model.head.bbox_pred.bias.data.normal_()
    records = [record([[10, 10, 60, 70], [70, 20, 120, 50]], [1, 2]), record()]
    ours = detector.losses(detector(records), records)["loss_box_reg"]
    torch.testing.assert_close(ours, detector.model(records)["loss_box_reg"])
