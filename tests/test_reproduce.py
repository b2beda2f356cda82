import subprocess
import sys

import pytest
from PIL import Image

from domain_adapt.files import read_yaml
from domain_adapt.methods import CONFIGS
from helpers import ROOT, TINY


def test_every_published_row_has_a_config():
    for table in read_yaml(ROOT / "tools/published.yaml").values():
        folder = CONFIGS / table["folder"]
        rows = {row for figures in table.values() if isinstance(figures, dict) for row in figures}
        assert rows - {"real images"} <= {file.stem for file in folder.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "rows", "figure", "sheet"),
    [
        ("i3net-comic", "source-only,i3net", "30.1", "attention.jpg"),
        ("dunit-night", "dunit", "0.573", "translations.jpg"),
    ],
)
def test_a_table_is_printed_beside_the_papers(table, rows, figure, sheet, pair, tmp_path):
    opts = [*TINY, "DATASETS.PAIR", pair, "SOLVER.MAX_ITER", "2", "INPUT.MIN_SIZE_TEST", "64"]
    opts += [x for key in ("INPUTS", "STYLES", "PAIRS") for x in (f"TEST.TRANSLATION.{key}", "2")]
    command = [sys.executable, ROOT / "tools/reproduce.py", table, "--rows", rows]
    done = subprocess.run([*command, "--output", tmp_path, *opts], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert figure in done.stdout
    assert Image.open(tmp_path / sheet).width == 320 * (2 + rows.count(","))
