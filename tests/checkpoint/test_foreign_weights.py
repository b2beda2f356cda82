import sys
import types

import onnx
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from domain_adapt import InputError
from domain_adapt.checkpoint.weights import read_weights

STATE = {"net.weight": torch.zeros(2)}
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"


def save_onnx(file):
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [])), file, "protobuf")


def save_torchvision(build):
    def save(file):
        with torch.device("meta"):
            keys = build().state_dict()
        torch.save(dict.fromkeys(keys, torch.zeros(1)), file)

    return save


def detector(name):
    return save_torchvision(lambda: torchvision.models.get_model(name, weights_backbone=None))


def save_lightning(**others):
    content = {"pytorch-lightning_version": "2.5.0", "state_dict": STATE} | others
    return lambda file: torch.save(content, file)


@pytest.mark.parametrize("suffix", ["pth", "safetensors"])
@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda file: save_file(STATE, file), "a safetensors file.*MODEL.TIMM.FOLDER"),
        (save_onnx, "an ONNX file.*exported from"),
        (lambda file: torch.jit.script(nn.Linear(1, 1)).save(file), "a TorchScript file"),
        (lambda file: file.write_text(POINTER), "a Git LFS pointer.*git lfs pull"),
        (lambda file: file.write_text("<!DOCTYPE html>"), "a web page"),
    ],
)
def test_another_format_is_named_whatever_its_suffix(save, message, suffix, tmp_path):
    save(file := tmp_path / f"model.{suffix}")
    with pytest.raises(InputError, match=f"is {message}"):
        read_weights(str(file))


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (save_torchvision(torchvision.models.resnet18), "timm classifier.*MODEL.TIMM.NAME"),
        (save_torchvision(torchvision.models.vgg11), "timm classifier"),
        (detector("fasterrcnn_resnet50_fpn"), "a torchvision detector.*--predictions"),
        (detector("retinanet_resnet50_fpn"), "a torchvision detector"),
        (lambda file: torch.save(torchvision.models.squeezenet1_1(), file), "a torchvision model"),
        (save_lightning(), "Lightning"),
        (save_lightning(hyper_parameters=types.SimpleNamespace()), "Lightning"),
    ],
)
def test_another_librarys_checkpoint_is_named(save, message, tmp_path):
    save(file := tmp_path / "model.pth")
    with pytest.raises(InputError, match=message):
        read_weights(str(file))


def test_an_ultralytics_file_is_named_and_not_run(tmp_path, monkeypatch):
    ran = []
    members = {"__module__": "ultralytics.nn.tasks", "__setstate__": lambda *_: ran.append(1)}
    model = type("DetectionModel", (nn.Module,), members)
    for name in "ultralytics", "ultralytics.nn.tasks":
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(DetectionModel=model))
    torch.save({"model": model()}, tmp_path / "best.pt")
    with pytest.raises(InputError, match="an Ultralytics YOLO checkpoint"):
        read_weights(str(tmp_path / "best.pt"))
    assert not ran


def test_a_cut_file_is_still_called_damaged(tmp_path):
    torch.save({"model": STATE}, file := tmp_path / "model.pth")
    file.write_bytes(file.read_bytes()[:300])
    with pytest.raises(InputError, match="damaged"):
        read_weights(str(file))
