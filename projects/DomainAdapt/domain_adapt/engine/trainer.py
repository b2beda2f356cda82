"""One stage's training step, on Detectron2's loop."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..data.image_set import ImageSet
from ..data.loading import Record, TrainingBatches, domain_of, load, require_view, to_gpu
from ..errors import DivergedError, listing
from ..modeling import DomainAdaptiveDetector
from ..modeling.divergence import stays_finite
from ..modeling.ranks import mean_over_ranks
from ..modeling.terms import ACCURACY
from .averaging import WeightAverage
from .solver import build_optimizer, lr_factor

logger = logging.getLogger(__name__)
MAX_SKIPPED_STEPS = 20  # in a row; fp16 may need 16 to find its loss scale
_MAX_SKIPPED_AT_END = 3  # of a stage, where no later step can clear them
_MEND = "The last good checkpoint is kept. Try a lower SOLVER.BASE_LR."
_HISTORY = 100
Batch = dict[str, list[Record]]


class Trainer(TrainerBase):
    """A step depends only on the state in `state_dict`, the seed and the step's number."""

    def __init__(
        self,
        name: str,
        cfg: CfgNode,
        steps: range,
        model: DomainAdaptiveDetector,
        sets: Mapping[str, ImageSet],
    ) -> None:
        """`steps` are numbered through the whole run, and `sets` go by their view's name."""
        super().__init__()
        self.name, self.cfg, self.steps = name, cfg, steps
        self.model = model.train()
        for term in model.terms.values():
            term.before_training(model.detector)
        if not self.cfg.SOLVER.TRUNK_LR_FACTOR:
            for parameter in model.detector.trunk_parameters():
                parameter.requires_grad_(False)
        self.average = WeightAverage(model.detector.model, self.cfg.SOLVER.AVERAGE, steps)
        self.optimizer = build_optimizer(self.cfg, model)
        device = model.detector.model.device
        self.scaler = torch.GradScaler(
            device.type, enabled=model.detector.precision == torch.float16
        )
        self.batches = TrainingBatches(
            cfg,
            {view: require_view(sets, domain_of(view)) for view in model.views},
            *(comm.get_rank(), comm.get_world_size()),
            distinct=max(1, len(steps) * cfg.SOLVER.IMS_PER_BATCH // cfg.INPUT.REUSE),
            target=require_view(sets, "target") if cfg.ADAPT.TARGET_COLORS else None,
            with_colors=any(term.needs_colors for term in model.terms.values()),
            end=steps.stop,
        )
        self.next_step = steps.start
        self.skipped_steps = 0
        self._loader: Iterator[Batch] | None = None
        self._parallel = None
        if comm.get_world_size() > 1:
            # Some terms start late, and each keeps its own buffers equal across ranks.
            self._parallel = DistributedDataParallel(
                model, find_unused_parameters=True, broadcast_buffers=False
            )

    def train(self, start_iter: int, max_iter: int) -> None:
        """A stage may end before a divergence has lasted long, and must not hand it on."""
        super().train(start_iter, max_iter)
        skipping = self.skipped_steps >= _MAX_SKIPPED_AT_END and not self.scaler.is_enabled()
        if skipping or not all(comm.all_gather(self._detector_is_finite())):
            raise DivergedError(
                f"Step {max_iter - 1}: stage {self.name} ends with outputs that are not "
                f"finite. {_MEND}"
            )

    def _detector_is_finite(self) -> bool:
        detector = self.model.detector.eval()
        image = self.batches.record(self.model.detected_views[-1], self.steps[-1], 0)["image"]
        try:
            return stays_finite(detector, lambda: detector.detect([{"image": image}]))
        except DivergedError:
            return False
        finally:
            detector.train()

    def run_step(self) -> None:
        started = time.perf_counter()
        if self._loader is None:
            self._loader = load(self.cfg, self.batches, range(self.iter, self.steps.stop))
        batch = next(self._loader)
        self.storage.put_scalar("data_time", time.perf_counter() - started)
        self.learn_from(batch)
        self.next_step = self.iter + 1

    def learn_from(self, batch: Batch) -> None:
        storage = get_event_storage()
        seeds = np.random.SeedSequence([self.cfg.SEED, self.iter, comm.get_rank()])
        torch.manual_seed(seeds.generate_state(1).item())
        factor = lr_factor(self.cfg.SOLVER, self.iter - self.steps.start, len(self.steps))
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * factor
        storage.put_scalar("lr", self.cfg.SOLVER.BASE_LR * factor, smoothing_hint=False)

        if (device := self.model.detector.model.device).type == "cuda":
            batch = to_gpu(batch, device)
        self.optimizer.zero_grad()
        losses = self._backward(batch)
        self.scaler.unscale_(self.optimizer)
        for term in self.model.terms.values():
            term.before_update()
        checked = losses | {"the gradient": self._clip_gradients()}
        if broken := [name for name, value in checked.items() if not math.isfinite(value)]:
            self._skip(broken, batch)
        else:
            self.skipped_steps = 0
            self.scaler.step(self.optimizer)
            for term in self.model.terms.values():
                term.after_step(self.model.detector)
            self.average.update(self.iter)
            storage.put_scalars(total_loss=sum(losses.values()), **losses)
        self.scaler.update()

    def _backward(self, batch: Batch) -> dict[str, float]:
        """Accumulates the batch's gradients, and returns its losses as a mean over the ranks."""
        passes, sums = self.cfg.SOLVER.ACCUMULATE, []
        progress = (self.iter - self.steps.start) / len(self.steps)
        for index in range(passes):
            part = {view: records[index::passes] for view, records in batch.items()}
            local = self._parallel.no_sync if self._parallel and index < passes - 1 else nullcontext
            with local():
                losses = (self._parallel or self.model)(part, progress, batch)
                values: Tensor = torch.stack(list(losses.values())) / passes
                self.scaler.scale(values.sum()).backward()
            sums.append(values.detach())
        logged = self.model.logged
        numbers = torch.stack(
            [*logged.values(), *mean_over_ranks(torch.stack(sums).sum(0))]
        ).tolist()
        for name, number in zip(logged, numbers, strict=False):
            # One batch's accuracy is mostly chance.
            get_event_storage().put_scalar(name, number, smoothing_hint=name.startswith(ACCURACY))
        return dict(zip(losses, numbers[len(logged) :], strict=True))

    def _clip_gradients(self) -> float:
        """Returns the norm of the whole gradient before clipping."""
        parameters = [p for p in self.model.parameters() if p.grad is not None]
        norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        clip = self.cfg.SOLVER.CLIP_GRADIENTS
        if clip.ENABLED and clip.CLIP_TYPE == "value":
            nn.utils.clip_grad_value_(parameters, clip.CLIP_VALUE)
        elif clip.ENABLED:
            nn.utils.clip_grads_with_norm_(parameters, clip.CLIP_VALUE, norm)
        return norm.item()

    def _skip(self, broken: list[str], batch: Batch) -> None:
        self.skipped_steps += 1
        message = f"Step {self.iter}: not finite: {listing(broken)}."
        if self.skipped_steps >= MAX_SKIPPED_STEPS:
            images = listing(record["file_name"] for view in batch.values() for record in view)
            raise DivergedError(
                f"{message} That makes {self.skipped_steps} steps in a row, the last on {images}. "
                + _MEND
            )
        if not self.scaler.is_enabled():
            logger.warning("%s The step is skipped.", message)

    def after_step(self) -> None:
        super().after_step()
        for history in self.storage.histories().values():
            del history.values()[:-_HISTORY]  # Detectron2 would keep a million of each

    def state_dict(self) -> dict[str, Any]:
        return {
            "next_step": self.next_step,
            "wrapper": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "average": self.average.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.next_step = state["next_step"]
        self.model.load_state_dict(state["wrapper"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.average.load_state_dict(state["average"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
