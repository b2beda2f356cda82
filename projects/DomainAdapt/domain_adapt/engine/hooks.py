"""What happens between steps: saving, stopping and scoring."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from detectron2.engine import HookBase
from detectron2.utils import comm

from ..checkpoint.weights import write_checkpoint
from ..errors import StoppedError
from ..modeling.ranks import sum_over_ranks

logger = logging.getLogger(__name__)


class StateSaver(HookBase):
    """Saves periodically, and before it lets Ctrl-C or SIGTERM stop the run."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._stop_asked = False
        self._handlers: dict[int, Any] = {}

    def before_train(self) -> None:
        self._saved_at = time.monotonic()
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                self._handlers[number] = signal.signal(number, self._ask_to_stop)

    def _ask_to_stop(self, number: int, frame: Any) -> None:
        self._stop_asked = True

    def after_step(self) -> None:
        trainer, solver = self.trainer, self.trainer.cfg.SOLVER
        device = trainer.model.detector.model.device
        stop = self._stop_asked
        if comm.get_world_size() > 1:
            stop = bool(sum_over_ranks(torch.tensor(int(stop), device=device)))
        due = (
            trainer.next_step % solver.CHECKPOINT_PERIOD == 0
            or time.monotonic() - self._saved_at > solver.CHECKPOINT_SECONDS
        )
        # After a skipped step the weights may be what is wrong, so the older file stays.
        if comm.is_main_process() and (stop or (due and not trainer.skipped_steps)):
            write_checkpoint(self.file, trainer.state_dict())
            self._saved_at = time.monotonic()
        if stop:
            comm.synchronize()
            raise StoppedError(
                f"Stopped and saved at step {trainer.next_step}. Go on with --resume."
            )

    def after_train(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)


class PeriodicScoring(HookBase):
    """Logs the test scores every TEST.EVAL_PERIOD steps. Nothing reads them back."""

    def __init__(self, score: Callable[[], dict[str, float]]) -> None:
        self.score = score

    def after_step(self) -> None:
        period = self.trainer.cfg.TEST.EVAL_PERIOD
        if period > 0 and self.trainer.next_step % period == 0:
            scores = self.score()
            self.trainer.model.train()
            self.trainer.storage.put_scalars(smoothing_hint=False, **scores)
            logger.info("  ".join(f"{name} {value:.1f}" for name, value in scores.items()))
