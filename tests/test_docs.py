import re
import subprocess
import sys

import numpy as np
import pytest

from domain_adapt.data.catalog import load_unlabelled
from helpers import DOMAINADAPT, ROOT, TINY, TRAIN_NET, write

HOW_TO = (ROOT / "docs/extending.md").read_text()


def test_the_term_and_the_detector_of_the_how_to_run(pair, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", HOW_TO, re.S))
    code = code.replace("opts=[", f"opts=[*{TINY}, ").replace("steps=300", "steps=3")
    (tmp_path / "data").symlink_to(pair)
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert "loss_moments" in (tmp_path / "out/moments/metrics.json").read_text()
    assert "DETECTOR: MyRetinaNet" in (tmp_path / "out/mine/config.yaml").read_text()


@pytest.fixture
def how_to(pair, tmp_path):
    """Runs the page's command for a plug-in, in a folder that has the page's files."""
    (tmp_path / "data").symlink_to(pair)
    for name, text in re.findall(r'```\w+ title="(.*?)"\n(.*?)```', HOW_TO, re.S):
        write(tmp_path / name, text)

    def run(name, *opts, plugin=True):
        (command,) = re.findall(rf"^domainadapt (.*{name}\.yaml)$", HOW_TO, re.M)
        command = command if plugin else command.replace(f"--plugin {name}.py", "")
        words = [*DOMAINADAPT, *command.replace("300", "10").split(), *TINY, *opts]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_labeller_of_the_how_to_labels_the_target(how_to, pair, tmp_path):
    done = how_to("circles", "DATASETS.TARGET", "data/source")  # it is blind at night
    assert done.returncode == 0, done.stderr
    found = np.concatenate([np.load(f)["found"] for f in tmp_path.glob("out/**/labels.npz")])
    sure = found[found["score"] > 0.3]
    assert set(sure["label"].tolist()) == {0}
    assert sure["score"].max() == pytest.approx(0.9)


def test_the_translator_of_the_how_to_darkens_the_source(how_to, pair, tmp_path):
    done = how_to("fourier")
    assert done.returncode == 0, done.stderr
    source, target, translated = (
        np.mean([np.mean(images.image(index)) for index in range(len(images))])
        for images in map(
            load_unlabelled, (pair / "source", pair / "target", tmp_path / "out/fourier/translated")
        )
    )
    assert abs(translated - target) < 0.2 * abs(source - target)


def test_a_config_cannot_load_a_plugin(how_to):
    done = how_to("circles", plugin=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "--plugin" in done.stderr


@pytest.mark.slow
def test_a_plugin_reaches_every_process(how_to, tmp_path):
    opts = [*TINY, "DATASETS.PAIR", "data", "SOLVER.MAX_ITER", "3", "OUTPUT_DIR", "two"]
    options = ["--plugin", "fourier", "--config-file", "fourier.yaml", "--num-gpus", "2"]
    subprocess.run([*TRAIN_NET, *options, *opts], cwd=tmp_path, check=True)
    assert len(load_unlabelled(tmp_path / "two/translated")) == 12


def test_links_between_pages_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("d*/*.md"), ROOT / "projects/DomainAdapt/README.md"]
    for page in pages:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page}: {link}"
