"""A whole run: read the data, plan, train each stage, and score."""

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm

from .. import host
from ..config_io import load_config
from ..data.catalog import load_labelled
from ..data.image_set import DROPPED, ImageSet, match_classes
from ..files import read_json
from ..logs import logging_to_file
from ..modeling import DUNIT, Detector
from . import self_training
from .budget import steps_within
from .building import Trained, build_model, read_model_weights, without_terms, wrap_detector
from .fitting import CAPS, fit_to_data, keep_fitted
from .hooks import Checkpointer, PeriodicScoring, metric_writers
from .labeller import labeller_if_needed, replaceable_stage
from .limits import check_limits
from .normalization import normalize_for_trunk
from .results import GIVEN, finish, score
from .run_data import RunData, describe, load_run_data
from .run_folder import RunFolder
from .stages import BURN_IN, Stage, plan_stages, redrawn_count
from .trainer import Trainer
from .translating import ImageTranslator, translate_set
from .weights import Weights, read_checkpoint, read_weights, save_detector

logger = logging.getLogger(__name__)


class Run:
    """Building one reads and checks all input, and writes nothing."""

    def __init__(self, cfg: CfgNode, resume: bool = False, data: RunData | None = None) -> None:
        self.cfg = cfg = cfg.clone()
        cfg.defrost()
        self.resume = resume
        self.folder = RunFolder(cfg.OUTPUT_DIR)
        self.folder.require_writable(resume)
        cfg.OUTPUT_DIR, cfg.SEED = str(self.folder.path), max(cfg.SEED, 0)
        check_limits(cfg)

        self.data = data or load_run_data(cfg)
        self.class_names = self.data.class_names
        if Path(cfg.MODEL.WEIGHTS).is_file():
            cfg.MODEL.WEIGHTS = str(Path(cfg.MODEL.WEIGHTS).absolute())
        if resume and self.folder.plan.exists():
            keep_fitted(cfg, read_json(self.folder.plan)["config"])
        caps = [key for key in cfg.FIT_TO_DATA if key in CAPS]  # no weights depend on these
        given = read_model_weights(cfg, self.class_names)
        cfg.FIT_TO_DATA = cfg.FIT_TO_DATA or caps
        self.given_detector = given is not None and not given.backbone_only
        if given and DROPPED not in match_classes(self.class_names, given.class_names):
            self._drop_burn_in()
        wrap_detector(cfg, len(self.class_names))
        fit_to_data(cfg, self.data.views["source"])
        normalize_for_trunk(cfg, self.folder.plan if resume else None)

        # Built once, since pretrained weights can take seconds to load.
        initial = build_model(without_terms(cfg), self.class_names, given).detector.model.cpu()
        self.initial = Weights(cfg.MODEL.WEIGHTS, initial.state_dict())
        stages = plan_stages(cfg, cfg.SOLVER.MAX_ITER)
        if cfg.ADAPT.SELECT or any(stage.cfg.ADAPT.LABELLED_TARGET for stage in stages):
            self.data.require("target")
        if cfg.ADAPT.LABELLER.CONFIG:
            load_config(cfg.ADAPT.LABELLER.CONFIG)
        self._labeller: Trained | None = None
        models = ((stage.name, self.trainer(stage, self.initial).model) for stage in stages)
        self._passes = {name: len(model.detected_views) for name, model in models}

    def _drop_burn_in(self) -> None:
        stages = plan_stages(self.cfg, 1)
        entries = zip(self.cfg.ADAPT.STAGES, stages, strict=True)
        kept = [entry for entry, stage in entries if stage.name != BURN_IN]
        self.cfg.ADAPT.STAGES = kept or self.cfg.ADAPT.STAGES
        self.cfg.ADAPT.LABEL_AFTER = 0

    def trainer(self, stage: Stage, weights: Weights, source: ImageSet | None = None) -> Trainer:
        sets = self.data.views | ({"source": source} if source else {})
        return Trainer(stage, build_model(stage.cfg, self.class_names, weights), RunData(sets, {}))

    def translator(self) -> ImageTranslator | None:
        """None until a stage has trained one."""
        if not self.folder.translator.exists():
            return None
        host_choices = {f"MODEL.{key}": self.cfg.MODEL[key] for key in ("DEVICE", "PRECISION")}
        return ImageTranslator.load(self.folder.translator, host_choices)

    def _translated_source(self) -> ImageSet | None:
        folder = self.folder
        if (translator := self.translator()) is None:  # the budget left it no step
            return None
        if comm.is_main_process() and not (folder.translated / "annotations.json").exists():
            source, steps = self.data.views["source"], self.cfg.SOLVER.MAX_ITER
            if (most := redrawn_count(plan_stages(self.cfg, steps), steps)) < len(source):
                source = source.with_objects().sample(most)
            logger.info("Translating %d source images.", len(source))
            translate_set(translator, source, folder.translated, seed=self.cfg.SEED)
        comm.synchronize()
        return load_labelled(folder.translated)

    def execute(self) -> dict[str, Any]:
        """Trains what is left to train. Returns the content of results.json."""
        host.keep_freed_memory()
        with ExitStack() as stack:
            if comm.is_main_process():
                stack.enter_context(self.folder.locked())
                self.folder.require_writable(self.resume)  # again, now that nothing else can write
                start_log = stack.enter_context(logging_to_file(self.folder.path / "log.txt"))
            stages = self._plan()
            if comm.is_main_process():
                start_log()  # only the plan marks the folder's files as ours
            weights, candidates = self.initial, [GIVEN] * self.given_detector
            for index, stage in enumerate(stages):
                if stage is replaceable_stage(self.cfg, stages):
                    own = self.trained(weights)
                    replaced, self._labeller = labeller_if_needed(
                        stage, own, self.data, self.folder, Run
                    )
                    if replaced:
                        continue
                if not comm.all_gather(self.folder.stage_detector(stage.name).exists())[0]:
                    self._train(stage, weights, later=stages[index + 1 :])
                candidates.append(stage.name)
                weights = self._weights_of(stage.name)
            detectors = {name: partial(self._detector_of, name) for name in candidates}
            return finish(self.cfg, self.data, self.folder, detectors)

    def _plan(self) -> list[Stage]:
        cfg, fingerprints = self.cfg, self.data.fingerprints()
        for view, images in self.data.views.items():
            logger.info("%s: %s", view.capitalize(), describe(images))
        if comm.all_gather(self.resume and self.folder.plan.exists())[0]:
            self.folder.resume_plan(cfg, fingerprints)
        else:
            minutes, cfg.SOLVER.MINUTES = cfg.SOLVER.MINUTES, 0.0
            if minutes:
                logger.info("The budget is %g minutes (--minutes). Timing a few steps.", minutes)
                build = partial(self.trainer, weights=self.initial)
                cfg.SOLVER.MAX_ITER = steps_within(minutes, cfg, build, self.data.views)
            if comm.is_main_process():
                self.folder.save_plan(cfg, minutes, fingerprints)
        if comm.is_main_process():
            self.folder.save_config(cfg)
        stages = [stage for stage in plan_stages(cfg, cfg.SOLVER.MAX_ITER) if stage.steps]
        logger.info(
            "Plan: %s on %s at %dx%d; %s.",
            *(cfg.MODEL.DETECTOR, cfg.MODEL.DEVICE, *cfg.INPUT.TRAIN_SIZE[::-1]),
            ", then ".join(f"{stage.name} for {len(stage.steps)} steps" for stage in stages),
        )
        return stages

    def _labelled_images(self, stage: Stage, weights: Weights) -> ImageSet:
        views, options = self.data.views, stage.cfg.ADAPT
        source = (options.TRANSLATED_SOURCE and self._translated_source()) or views["source"]
        ready = self._labeller or stage.steps.start >= options.LABEL_AFTER
        if not (options.LABELLED_TARGET and ready):
            return source
        label = partial(
            self_training.label_target,
            stage,
            self.trained(weights),
            views["target"],
            self._labeller,
        )
        labels = self.folder.remembered(stage, "labels", label)
        return self_training.mix(
            source, views["target"], labels, stage.cfg, unaided=not self._labeller
        )

    def _train(self, stage: Stage, weights: Weights, later: list[Stage]) -> None:
        trainer = self.trainer(stage, weights, self._labelled_images(stage, weights))
        state = self.folder.training_state(stage)
        detector = trainer.model.detector
        if state.exists():
            trainer.load_state_dict(read_checkpoint(state))
            logger.info("Resuming at step %d.", trainer.next_step)
        trainer.register_hooks([PeriodicScoring(lambda: self._tracked_scores(detector))])
        if comm.is_main_process():
            trainer.register_hooks([self._writers(stage, trainer.next_step, later)])
        trainer.register_hooks([Checkpointer(self.folder)])
        trainer.train(trainer.next_step, stage.steps.stop)
        trainer.average.apply()
        if comm.is_main_process():
            if isinstance(trainer.model, DUNIT):
                parts = detector, stage.cfg, self.class_names
                save_detector(self.folder.translator, *parts, translator=trainer.model.translator)
            save_detector(
                self.folder.stage_detector(stage.name), detector, self.cfg, self.class_names
            )
            state.unlink(missing_ok=True)
        comm.synchronize()

    def _writers(self, stage: Stage, first_step: int, later: list[Stage]) -> HookBase:
        later_work = sum(len(s.steps) * self._passes[s.name] for s in later)
        return metric_writers(self.folder, stage, first_step, later_work / self._passes[stage.name])

    def trained(self, weights: Weights) -> Trained:
        detector = build_model(without_terms(self.cfg), self.class_names, weights).detector
        return Trained(self.cfg, detector, self.class_names)

    def _weights_of(self, name: str) -> Weights:
        return (
            self.initial if name == GIVEN else read_weights(str(self.folder.stage_detector(name)))
        )

    def _detector_of(self, name: str) -> Trained:
        return self.trained(self._weights_of(name))

    def weights_before(self) -> Weights | None:
        """The user's own detector, or else the one at the end of burn-in."""
        if self.given_detector:
            return self.initial
        burnt_in = self.folder.stage_detector(BURN_IN)
        return read_weights(str(burnt_in)) if burnt_in.exists() else None

    def _tracked_scores(self, detector: Detector) -> dict[str, float]:
        trained = Trained(self.cfg, detector, self.class_names)
        return {
            f"test{index or ''}/{key}": results["bbox"][key]
            for index, results in enumerate(score(trained, self.data.tests.values()))
            for key in ("AP", "AP50")
        }
