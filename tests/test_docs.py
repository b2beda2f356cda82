import re
import subprocess
import sys

from helpers import ROOT, TINY


def test_the_how_to_runs(pair, tmp_path):
    code = "\n".join(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    )
    code = code.replace("opts=[", f"opts=[*{TINY}, ").replace("steps=300", "steps=3")
    (tmp_path / "data").symlink_to(pair)
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert "loss_moments" in (tmp_path / "out/moments/metrics.json").read_text()
    assert "DETECTOR: MyRetinaNet" in (tmp_path / "out/mine/config.yaml").read_text()


def test_links_between_pages_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("d*/*.md"), ROOT / "projects/DomainAdapt/README.md"]
    for page in pages:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page}: {link}"
