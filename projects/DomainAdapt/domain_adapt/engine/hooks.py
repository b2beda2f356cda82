"""What happens between steps: saving, stopping, scoring and showing progress."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from detectron2.engine import HookBase
from detectron2.engine.hooks import PeriodicWriter
from detectron2.utils import comm
from detectron2.utils.events import EventWriter, JSONWriter, TensorboardXWriter, get_event_storage

from ..checkpoint.weights import write_checkpoint
from ..errors import StoppedError
from ..modeling.ranks import sum_over_ranks
from ..modeling.terms import ACCURACY
from .trainer import Trainer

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


class ProgressPrinter(EventWriter):
    """One line of progress, with the time left in the whole run."""

    def __init__(self, trainer: Trainer, total_steps: int, later_work: float) -> None:
        """`later_work` is the later stages' cost, in steps of this stage."""
        self.name, self.steps = trainer.name, trainer.steps
        self.total_steps = total_steps
        self.later_work = later_work
        self._first_step = self._printed = trainer.next_step
        self._started = time.perf_counter()

    def write(self) -> None:
        storage = get_event_storage()
        done = min(storage.iter + 1, self.steps.stop)
        if done == self._printed or "total_loss" not in storage.histories():
            return
        loss = storage.history("total_loss").avg(done - self._printed)
        accuracies = ", ".join(
            f"{name.removeprefix(ACCURACY)} {history.avg(done - self._printed):.2f}"
            for name, history in storage.histories().items()
            if name.startswith(ACCURACY)
        )
        self._printed = done
        pace = (time.perf_counter() - self._started) / (done - self._first_step)
        left = timedelta(seconds=round(pace * (self.steps.stop - done + self.later_work)))
        line = "%s  step %d/%d  loss %.3f  %.2f s a step  %s left"
        line += accuracies and f"  discriminators' accuracy: {accuracies}"
        logger.info(line, self.name, done, self.total_steps, loss, pace, left)


def metric_writers(
    trainer: Trainer, metrics: Path, tensorboard: Path, total_steps: int, later_work: float
) -> HookBase:
    """To the terminal, metrics.json and TensorBoard, which forgets a stopped run's last steps."""
    period = max(1, min(20, total_steps // 10))
    writers = [
        ProgressPrinter(trainer, total_steps, later_work),
        JSONWriter(str(metrics), period),
        TensorboardXWriter(str(tensorboard), period, purge_step=trainer.next_step),
    ]
    return PeriodicWriter(writers, period)
