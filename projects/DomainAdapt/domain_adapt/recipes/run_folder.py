"""A run's output folder: what is where, who may write to it, and whether it may be resumed."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY
from detectron2.utils import comm
from filelock import FileLock, Timeout

from ..checkpoint.weights import FORMAT_VERSION, detector_settings
from ..config.io import Settings, default_config, derive, flatten, portable_settings, to_yaml
from ..errors import InputError, listing
from ..files import read_json, replacing, write_json, write_text
from ..outputs import RUN_FILES, holds_a_run, require_unused

Arrays = dict[str, np.ndarray]

# These may change on resuming. The data's own keys are compared by content instead.
_FREE_KEYS = (
    "DATALOADER.",
    "DATASETS.",
    "MODEL.TIMM.FOLDER",
    "OUTPUT_DIR",
    "SOLVER.CHECKPOINT_",
    "SOLVER.DISCRIMINATOR.",
    "TEST.EVAL_PERIOD",
)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.final_model = self.path / "model_final.pth"
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.json"
        self.results = self.path / "results.json"
        self.translator = self.path / "translator.pth"
        self.translated = self.path / "translated"
        self.labeller = self.path / "labeller"
        self.selection = self.path / "selection.json"
        self.plan = self.path / "plan.json"

    def _holds_work(self) -> bool:
        """A run that died before it saved anything may be replaced."""
        saved = (*self.path.glob("checkpoints/*/*.pth"), *self.path.glob("checkpoints/*/*.npz"))
        results = self.final_model, self.translator, self.results, self.labeller
        return bool(saved) or any(file.exists() for file in results)

    def require_writable(self, resume: bool) -> None:
        if not holds_a_run(self.path):
            require_unused(self.path, filter(os.path.lexists, (self.path / n for n in RUN_FILES)))
        elif self._holds_work() and not resume:
            raise InputError(
                f"{self.path} holds an earlier run. Add --resume to go on with it, or give "
                "another output folder."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.path / ".domainadapt.lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another run is using {self.path}. Give another folder.") from None
        except OSError as error:
            raise InputError(
                f"{self.path}: {error.strerror}. Give another output folder."
            ) from None
        with held:
            for name in RUN_FILES if holds_a_run(self.path) else ():
                for pattern in f".{name}.*.partial", f"{name}/**/.*.partial":
                    for left_by_a_kill in self.path.glob(pattern):
                        left_by_a_kill.unlink()
            yield

    def save_plan(self, cfg: CfgNode, minutes: float, fingerprints: dict[str, str]) -> None:
        plan = {"minutes": minutes, "data": fingerprints, "config": portable_settings(cfg)}
        write_json(self.plan, {"format_version": FORMAT_VERSION, **plan})

    def revise_plan(self, cfg: CfgNode) -> None:
        write_json(self.plan, read_json(self.plan) | {"config": portable_settings(cfg)})

    def save_config(self, cfg: CfgNode) -> None:
        write_text(self.config, to_yaml(portable_settings(cfg)))

    def planned_settings(self) -> Settings | None:
        return read_json(self.plan)["config"] if self.plan.exists() else None

    def resume_plan(self, cfg: CfgNode, fingerprints: dict[str, str]) -> CfgNode:
        """`cfg` with the saved steps. Any other difference from the saved run is refused."""
        plan, stock = read_json(self.plan), flatten(get_cfg())
        defaults = flatten(default_config()) | portable_settings(default_config())
        then = defaults | plan["config"]
        # Keys that are newer than the run keep their defaults, which change nothing.
        kept = [key for key in then if key not in stock and key not in plan["config"]]
        if cfg.SOLVER.MINUTES and plan["minutes"] == cfg.SOLVER.MINUTES:
            kept += ["SOLVER.MINUTES", "SOLVER.MAX_ITER"]
        kept = [key for key in [*kept, "SOLVER.STAGE_STEPS"] if not key.startswith(_FREE_KEYS)]
        cfg = derive(cfg, {key: then[key] for key in kept})
        now = defaults | portable_settings(cfg)
        if cfg.SOLVER.MINUTES:
            then["SOLVER.MINUTES"] = plan["minutes"]
            now["SOLVER.MAX_ITER"] = then["SOLVER.MAX_ITER"]
        differences = [
            f"the {view} data has changed"
            for view in sorted(plan["data"] | fingerprints)
            if plan["data"].get(view) != fingerprints.get(view)
        ]
        differences += [
            f"{key} was {then[key]!r} and is now {now[key]!r}"
            for key in then
            if key in now and then[key] != now[key] and not key.startswith(_FREE_KEYS)
        ]
        if differences:
            mend = "Restore that, or give another output folder."
            raise InputError(f"Cannot resume {self.path}: {listing(differences)}. {mend}")
        return cfg

    def stage_detector(self, stage_name: str) -> Path:
        """The ordinary detector that a finished stage leaves."""
        return self.path / "checkpoints" / stage_name / "detector.pth"

    def training_state(self, stage_name: str) -> Path:
        return self.stage_detector(stage_name).with_name("state.pth")

    def remembered(self, stage_name: str, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """What all ranks compute together once, and a resumed run reads back."""
        file = self.stage_detector(stage_name).with_name(f"{name}.npz")
        if comm.all_gather(file.exists())[0]:
            with np.load(file) as saved:
                return dict(saved)
        arrays = compute()
        if comm.is_main_process():
            with replacing(file) as stream:
                np.savez(stream, allow_pickle=False, **arrays)
        comm.synchronize()
        return arrays

    def read_metrics(self) -> list[dict[str, Any]]:
        lines = self.metrics.read_text().splitlines(keepends=True) if self.metrics.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]  # a kill can cut one

    def forget_metrics_from(self, step: int) -> None:
        kept = [row for row in self.read_metrics() if row["iteration"] < step]
        write_text(self.metrics, "".join(json.dumps(row) + "\n" for row in kept))

    def save_detector_config(self, cfg: CfgNode) -> None:
        """In stock keys alone, where the detector needs nothing of this package."""
        parts = (
            dict(META_ARCH_REGISTRY).get(cfg.MODEL.DETECTOR),
            BACKBONE_REGISTRY.get(cfg.MODEL.BACKBONE.NAME),
        )
        is_stock = all(part and part.__module__.startswith("detectron2.") for part in parts)
        stock = flatten(get_cfg())
        settings = {
            key: value
            for key, value in detector_settings(cfg).items()
            if key in stock or (key.startswith("MODEL.") and not is_stock)
        }
        settings |= {"MODEL.WEIGHTS": str(self.final_model), "MODEL.DEVICE": cfg.MODEL.DEVICE}
        write_text(self.path / "detector.yaml", to_yaml(settings))
