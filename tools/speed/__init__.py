"""The work that tools/benchmark_speed.py times. Each function sets up, and returns the work."""

from collections.abc import Callable
from typing import Any

Work = Callable[[], Any]
