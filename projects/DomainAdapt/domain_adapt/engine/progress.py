"""Shows how training goes: a bar on a terminal, lines in the log, metrics.json and TensorBoard."""

import logging
import time
from datetime import timedelta
from pathlib import Path

from detectron2.engine import HookBase
from detectron2.engine.hooks import PeriodicWriter
from detectron2.utils.events import EventWriter, JSONWriter, TensorboardXWriter, get_event_storage
from tqdm import tqdm

from ..logs import BESIDE_A_BAR
from ..modeling.terms import ACCURACY
from .trainer import Trainer

logger = logging.getLogger(__name__)


class Progress(HookBase, EventWriter):
    """The time left is that of the whole run."""

    def __init__(self, total_steps: int, later_work: float, deadline: float | None) -> None:
        """`later_work` is the later stages' cost, in steps of this stage. `deadline` is the
        time.monotonic() at which a run on a budget of minutes ends."""
        self.total_steps, self.later_work, self.deadline = total_steps, later_work, deadline

    def before_train(self) -> None:
        self._first_step = self._logged = self.trainer.next_step
        self._started = time.monotonic()
        self._bar = tqdm(
            desc=self.trainer.name,
            total=self.total_steps,
            initial=self._first_step,
            bar_format="{desc} {bar} {n}/{total}{postfix}",
            leave=False,
            disable=None,  # when not on a terminal
        )
        self._figures = ""

    def _pace(self) -> float:
        return (time.monotonic() - self._started) / (self.trainer.next_step - self._first_step)

    def _left(self) -> timedelta:
        steps = self.trainer.steps.stop - self.trainer.next_step + self.later_work
        seconds = self.deadline - time.monotonic() if self.deadline else self._pace() * steps
        return timedelta(seconds=max(0, round(seconds)))

    def after_step(self) -> None:
        self._bar.set_postfix_str(f"{self._left()} left  {self._figures}", refresh=False)
        self._bar.update()

    def after_train(self) -> None:
        self._bar.close()

    def write(self) -> None:
        histories, done = get_event_storage().histories(), self.trainer.next_step
        if done == self._logged or "total_loss" not in histories:
            return
        window, self._logged = done - self._logged, done
        self._figures = f"loss {histories['total_loss'].avg(window):.3f}"
        accuracies = ", ".join(
            f"{name.removeprefix(ACCURACY)} {history.avg(window):.2f}"
            for name, history in histories.items()
            if name.startswith(ACCURACY)
        )
        self._figures += accuracies and f"  discriminators' accuracy: {accuracies}"
        logger.info(
            "%s  step %d/%d  %.2f s a step  %s left  %s",
            *(self.trainer.name, done, self.total_steps, self._pace(), self._left(), self._figures),
            extra={BESIDE_A_BAR: not self._bar.disable},
        )


def progress_hooks(
    trainer: Trainer, progress: Progress, metrics: Path, tensorboard: Path
) -> list[HookBase]:
    """TensorBoard forgets a stopped run's last steps."""
    period = max(1, min(20, progress.total_steps // 10))
    writers = [
        progress,
        JSONWriter(str(metrics), period),
        TensorboardXWriter(str(tensorboard), period, purge_step=trainer.next_step),
    ]
    return [progress, PeriodicWriter(writers, period)]
