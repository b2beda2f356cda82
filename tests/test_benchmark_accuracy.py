import subprocess
import sys

import pytest

from domain_adapt.config.io import load_config
from helpers import ROOT, TINY


@pytest.mark.slow
def test_every_row_starts_from_one_detector_with_the_shared_options(pair, tmp_path):
    command = [sys.executable, ROOT / "tools/benchmark_accuracy.py", pair, "--output", tmp_path]
    command += ["--base-steps", "2", "--steps", "2", "--methods", "source-only-plain", "dann"]

    def benchmark(*opts):
        words = [*command, "--opts", *TINY, *opts]
        return subprocess.run(words, capture_output=True, text=True)

    done = benchmark("INPUT.COLOR_JITTER", "0")
    assert done.returncode == 0, done.stderr
    assert "`dann`" in done.stdout
    runs = "base-source-only/run", "source-only-plain-0", "dann-0"
    base, plain, dann = (load_config(tmp_path / run / "config.yaml") for run in runs)
    assert base.INPUT.COLOR_JITTER == plain.INPUT.COLOR_JITTER == dann.INPUT.COLOR_JITTER == 0
    assert plain.INPUT.MOSAIC == 0 < base.INPUT.MOSAIC
    start = str(tmp_path / runs[0] / "model_final.pth")
    assert {plain.MODEL.WEIGHTS, dann.MODEL.WEIGHTS} == {start}
    assert "another budget or --opts" in benchmark().stderr
