import json
import os
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT, TINY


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
