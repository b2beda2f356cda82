import subprocess

import pytest
import torch

from domain_adapt.engine import trainer
from domain_adapt.errors import DivergedError
from domain_adapt.methods import METHODS
from helpers import EAGER, TINY, TRAIN_NET, record, tiny_model

RETINANET, RCNN, SSD = "Base-RetinaNet-R18.yaml", "Base-FasterRCNN-R18.yaml", "Base-SSD300.yaml"
HUGE = ["SOLVER.BASE_LR", 1e12, "SOLVER.WARMUP_ITERS", 0]
GIOU = ["MODEL.RPN.BBOX_REG_LOSS_TYPE", "giou", "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE", "giou"]
QUICK = "teacher", "teacher-soft", "i3net", "dunit"


def ruin(module):
    for parameter in module.parameters():
        parameter.data.fill_(torch.nan)


@pytest.mark.parametrize(
    "method",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in METHODS],
)
def test_every_method_reports_a_huge_rate(adapt, method, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "MAX_SKIPPED_STEPS", 3)
    translates = method.startswith(("dunit", "darl", "daod"))
    one_stage = [] if translates else ["ADAPT.STAGES", [{"NAME": "adapt", "SHARE": 1}]]
    with pytest.raises(DivergedError, match=r"not finite.*lower SOLVER\.BASE_LR"):
        adapt(tmp_path, *HUGE, *EAGER, *one_stage, method=method, steps=12)
    assert not (tmp_path / "model_final.pth").exists()


@pytest.mark.parametrize("method", ["teacher", "teacher-soft", "swda"])
def test_faster_rcnn_reports_a_huge_rate(adapt, method, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "MAX_SKIPPED_STEPS", 3)
    one_stage = ["ADAPT.STAGES", [{"NAME": "adapt", "SHARE": 1}]]
    with pytest.raises(DivergedError, match=r"not finite: loss_rpn_cls.*3 steps in a row"):
        adapt(tmp_path, *HUGE, *one_stage, method=method, config_file=RCNN, steps=8)


@pytest.mark.parametrize("config", [RETINANET, RCNN])
def test_a_stage_does_not_hand_on_what_its_last_step_ruined(adapt, config, tmp_path):
    with pytest.raises(DivergedError, match="ends with outputs that are not finite"):
        adapt(tmp_path, *HUGE, method="source-only", config_file=config, steps=1)
    assert not list(tmp_path.rglob("detector.pth"))


@pytest.mark.parametrize(
    ("config", "opts", "part"),
    [
        (RETINANET, [], "head.bbox_pred"),
        (RCNN, [], "proposal_generator"),
        (RCNN, GIOU, "proposal_generator"),
        (RCNN, GIOU, "roi_heads"),
        (SSD, [], "head"),
    ],
)
def test_a_ruined_detector_gives_its_usual_losses_as_nan(config, opts, part, storage):
    """Ranks exchange their losses and gradients, so one of them cannot leave any out."""
    detector, records = tiny_model(config, *opts).detector, [record([[10, 10, 60, 70]], [1])]
    outputs = detector(records)
    healthy = detector.losses(outputs, records)
    ruin(detector.model.get_submodule(part))
    losses = detector.losses(outputs, records)
    assert list(losses) == list(healthy)
    assert all(loss.isnan() and loss.requires_grad for loss in losses.values())


@pytest.mark.slow
def test_two_ranks_report_it_together(pair, tmp_path):
    opts = [*TINY, *EAGER, *HUGE, "DATASETS.PAIR", pair, "OUTPUT_DIR", tmp_path]
    opts += ["SOLVER.MAX_ITER", 30, "ADAPT.STAGES", [{"NAME": "adapt", "SHARE": 1}]]
    command = [*TRAIN_NET, "--config-file", "methods/teacher.yaml", "--num-gpus", 2, *opts]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert done.returncode == DivergedError.exit_status
    assert "20 steps in a row" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_fault_in_code_is_not_called_divergence(storage):
    detector, records = tiny_model(RETINANET).detector, [record([[10, 10, 60, 70]], [1])]
    detector.model.label_anchors = lambda *_: torch._assert(False, "a fault")
    with pytest.raises(AssertionError, match="a fault"):
        detector.losses(detector(records), records)


def test_a_ruined_teacher_teaches_nothing(storage):
    model = tiny_model("methods/teacher.yaml", *EAGER)
    ruin(model.terms["MeanTeacher"].teacher.model.head.bbox_pred)
    losses = model({view: [record([[10, 10, 60, 70]], [1])] for view in model.views})
    broken = [name for name, loss in losses.items() if loss.isnan()]
    assert broken == ["loss_cls_teacher", "loss_box_reg_teacher"]
