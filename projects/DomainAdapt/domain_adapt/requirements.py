"""The libraries that setup.py leaves to the user, and how to get each.

Detectron2 is compiled against one PyTorch. pip may replace that PyTorch to suit any package that
depends on it, and would write a second OpenCV over the first, so it is asked for none of these.
"""

import re
from importlib import import_module
from importlib.util import find_spec

from .errors import InputError

_FROM_CONDA = "`conda install -c conda-forge detectron2`, or run `make env` in the checkout"
_HOW_TO_GET = {
    "detectron2": f"It is not on PyPI. Install it with {_FROM_CONDA}.",
    "torch": f"Detectron2 must be built for it, so install the two together: {_FROM_CONDA}.",
    "torchvision": "Install the release that was built for your PyTorch, with `--no-deps`.",
    "cv2": "Install it with `pip install opencv-python-headless`.",
}
# Before PyTorch 2.10, a checkpoint could get round `weights_only` (CVE-2026-24747).
_OLDEST = {"torch": (2, 10), "timm": (1, 0)}


def require(*modules: str) -> None:
    for module in modules:
        mend = _HOW_TO_GET.get(module, f"Install it with `pip install -U --no-deps {module}`.")
        if find_spec(module) is None:
            raise InputError(f"DomainAdapt needs {module}. {mend}")
        if oldest := _OLDEST.get(module):
            version = import_module(module).__version__
            if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
                needed = f"{module} {oldest[0]}.{oldest[1]} or later"
                raise InputError(f"DomainAdapt needs {needed}, not {version}. {mend}")
