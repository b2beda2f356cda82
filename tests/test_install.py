import json
import os
import runpy
import shutil
import subprocess
import sys
from importlib.metadata import requires

import pytest
import setuptools
import torch
from packaging.requirements import Requirement

import domain_adapt
from domain_adapt.config.io import default_config
from domain_adapt.workflows.train_net import score_translation
from helpers import ROOT, TINY


def test_pip_is_asked_for_nothing_that_leads_to_torch_or_opencv(monkeypatch):
    pending, reached = [], set()
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(
        setuptools, "setup", lambda **given: pending.extend(given["install_requires"])
    )
    runpy.run_path("setup.py")
    while pending:
        needed = Requirement(pending.pop())
        applies = not needed.marker or needed.marker.evaluate({"extra": ""})
        if applies and needed.name not in reached:
            reached.add(needed.name)
            pending += requires(needed.name) or []
    assert {"onnx", "protobuf"} <= reached
    assert not [name for name in reached if name.startswith(("torch", "opencv"))]


METRICS = "lpips", "torchmetrics"  # only scoring a translator needs them


def test_the_oldest_torch_is_named(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.10.0a0+cu128")
    assert callable(domain_adapt.check)
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu126")
    with pytest.raises(domain_adapt.InputError, match=r"torch 2\.10 or later, not 2\.9\.1"):
        domain_adapt.check("data")


@pytest.mark.parametrize(
    ("module", "mend"),
    [("detectron2", "conda install"), ("cv2", "opencv-python")]
    + [(name, f"--no-deps {name}") for name in ("timm", *METRICS)],
)
def test_a_missing_library_is_named_with_its_command(module, mend, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(domain_adapt.InputError, match=f"needs {module}.*{mend}"):
        score_translation(default_config()) if module in METRICS else domain_adapt.check("data")


@pytest.mark.slow
@pytest.mark.parametrize("from_git", [False, True])
def test_an_install_works_outside_the_checkout(from_git, pair, tmp_path):
    skipped = shutil.ignore_patterns(".*", "*.egg-info", "build", "output", "out", "datasets")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=skipped)
    install = [
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
        f"git+{ROOT.as_uri()}" if from_git else source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert "warning" not in done.stderr.lower()
        return done.stdout

    assert str(tmp_path) in run("-c", "import domain_adapt; print(domain_adapt.__file__)")
    program, weights = "site/bin/domainadapt", ["--weights", "run/model_final.pth"]
    data = ["--source", pair / "source", "--target", pair / "target"]
    run(program, "adapt", *data, "--steps", "3", "--output", "run", *TINY)
    run(program, "predict", pair / "target", *weights, "--output", "found")
    run(program, "export", *weights, "--output", "model.onnx")
    assert len(json.loads((tmp_path / "found/predictions.json").read_text())["images"]) == 10
    assert (tmp_path / "model.onnx").stat().st_size > 100_000
