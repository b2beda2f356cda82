"""The stages that train the detector, alone or together with a translator."""

import logging

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.utils import comm

from ...checkpoint.building import Trained, build_model, read_model_weights
from ...checkpoint.weights import Weights, as_weights, read_checkpoint, read_weights, save_detector
from ...config.io import derive, editable
from ...data.image_set import ImageSet, concatenate
from ...data.mixing import mix_domains
from ...engine.hooks import PeriodicScoring, StateSaver
from ...engine.progress import Progress, progress_hooks
from ...engine.trainer import Trainer
from ...errors import InputError
from ...evaluation.scoring import score_detector
from ...inference import TRANSLATOR_REGISTRY
from ...modeling import Detector
from ...plugins import look_up
from ..state import GIVEN, RunState
from ..timing import Timings
from .base import Cost, Stage

logger = logging.getLogger(__name__)


def trains_a_translator(cfg: CfgNode) -> bool:
    return hasattr(META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE), "translator")


class TrainDetector(Stage):
    trains = True

    def trainer(self, state: RunState) -> Trainer:
        """As planned, with the source standing in for the images that earlier stages make."""
        source = state.data.views["source"]
        sets = {"source": source, "mixed": source} | self._copies(source, [])
        cfg = derive(self.cfg, {"INPUT.CLOSE_MOSAIC": 0})
        return self._trainer(state, cfg, sets, self.slot.steps)

    def _copies(self, source: ImageSet, translated: list[ImageSet]) -> dict[str, ImageSet]:
        """The views that mirror the source. It stands in itself where no translator has drawn."""
        if not self.cfg.ADAPT.TRANSLATED_SOURCE:
            return {}
        kind = look_up("ADAPT.TRANSLATOR", self.cfg.ADAPT.TRANSLATOR, TRANSLATOR_REGISTRY)
        copies = translated or [source] * kind.domains
        return {f"translated_{index}": copy for index, copy in enumerate(copies)}

    def _start(self, state: RunState) -> Weights | None:
        return state.weights()

    def _trainer(
        self, state: RunState, cfg: CfgNode, labelled: dict[str, ImageSet], steps: range
    ) -> Trainer:
        model = build_model(cfg, state.data.class_names, self._start(state))
        return Trainer(self.slot.name, cfg, steps, model, state.data.views | labelled)

    def validate(self, state: RunState) -> None:
        self.trainer(state)

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        pace = timings.step(self.cfg, lambda: self.trainer(state))
        overhead = 2 * timings.building  # and saving
        return lambda steps, _: overhead + self.slot.share * steps * pace

    def run(self, state: RunState) -> None:
        (cfg, labelled), steps = self._as_it_turned_out(state), state.steps_of(self.slot)
        name, file = self.slot.name, state.folder.stage_detector(self.slot.name)
        state.first_steps[name] = steps.start
        if not comm.all_gather(file.exists())[0]:
            trainer = self._trainer(state, cfg, labelled, steps)
            self._train(state, trainer)
            if comm.is_main_process():
                self._save(state, trainer)
                state.folder.training_state(name).unlink(missing_ok=True)
            comm.synchronize()
        self._hand_on(state, cfg)

    def _hand_on(self, state: RunState, cfg: CfgNode) -> None:
        adapt = cfg.ADAPT
        uses = adapt.TERMS, adapt.LABELLED_TARGET, adapt.TRANSLATED_SOURCE, adapt.TARGET_COLORS
        state.has_seen_target |= any(uses) or trains_a_translator(cfg)
        if not state.has_seen_target:  # more of the same training needs no judging against less
            state.candidates = [GIVEN] * (GIVEN in state.candidates)
        state.detectors.append(self.slot.name)
        state.candidates.append(self.slot.name)

    def _as_it_turned_out(self, state: RunState) -> tuple[CfgNode, dict[str, ImageSet]]:
        """The config and the labelled sets. A round with nothing to trust is plain training."""
        cfg = derive(self.cfg, {"INPUT.CLOSE_MOSAIC": 0}) if self.later else self.cfg
        source = state.source(holding_out=self.has_a_later_round or state.guards_its_start)
        if cfg.ADAPT.TRANSLATED_SOURCE and state.translated_from:
            share, translated = cfg.ADAPT.TRANSLATED_SHARE, concatenate(state.translated)
            source = mix_domains(source, translated, share) if share else state.translated_from
        labelled = self._copies(source, state.translated)
        labelled["source"] = source
        if self.slot.is_a_round and (this := state.round):
            if this.pseudo_labelled:
                share = cfg.ADAPT.LABELLED_SHARE
                if this.trust.others[state.outside.pretrained].any(axis=0).all():
                    share = (1 + share) / 2  # it needs the source less
                labelled["mixed"] = mix_domains(source, this.pseudo_labelled, share)
            else:
                cfg = derive(cfg, {"ADAPT.LABELLED_TARGET": False})
            if not this.trust.classes.any():
                cfg = derive(cfg, {"ADAPT.TARGET_COLORS": 0})
        if (few := state.data.views.get("labelled_target")) and not trains_a_translator(cfg):
            share = cfg.DATASETS.LABELLED_TARGET_SHARE  # of every view, so that copies stay alike
            labelled = {view: mix_domains(own, few, share) for view, own in labelled.items()}
        return cfg, labelled

    def _train(self, state: RunState, trainer: Trainer) -> None:
        folder, saved = state.folder, state.folder.training_state(self.slot.name)
        if saved.exists():
            trainer.load_state_dict(read_checkpoint(saved))
            logger.info("Resuming at step %d.", trainer.next_step)
        detector = trainer.model.detector
        trainer.register_hooks([PeriodicScoring(lambda: _tracked_scores(state, detector))])
        if comm.is_main_process():
            folder.forget_metrics_from(trainer.next_step)
            later = sum(len(state.steps_of(slot)) * _passes(slot.cfg) for slot in self.later)
            progress = Progress(
                sum(state.stage_steps), later / _passes(trainer.cfg), state.deadline
            )
            files = folder.metrics, folder.path / "tensorboard"
            trainer.register_hooks(progress_hooks(trainer, progress, *files))
        trainer.register_hooks([StateSaver(saved)])
        trainer.train(trainer.next_step, trainer.steps.stop)
        trainer.average.apply()

    def _save(self, state: RunState, trainer: Trainer) -> None:
        file = state.folder.stage_detector(self.slot.name)
        save_detector(file, trainer.model.detector, state.cfg, state.data.class_names)


def _passes(cfg: CfgNode) -> int:
    """Roughly how many batches the detector sees in a step."""
    return 2 if cfg.ADAPT.TERMS else 1


def _tracked_scores(state: RunState, detector: Detector) -> dict[str, float]:
    trained = Trained(state.cfg, detector, state.data.class_names)
    return {
        f"test{index or ''}/{key}": results["bbox"][key]
        for index, results in enumerate(
            score_detector(trained, t) for t in state.data.tests.values()
        )
        for key in ("AP", "AP50")
    }


class TrainTranslator(TrainDetector):
    """For a meta-architecture that has a `translator` module."""

    def trainer(self, state: RunState) -> Trainer:
        model = (trainer := super().trainer(state)).model
        parts = model.detector, self.cfg, state.data.class_names
        state.translator_weights = as_weights(*parts, model.get_submodule("translator"))
        return trainer

    def validate(self, state: RunState) -> None:
        own, stage = self.cfg.ADAPT.OWN_DETECTOR, f"Stage {self.slot.name}"
        if own and not self.later:
            raise InputError(f"{stage} has ADAPT.OWN_DETECTOR, so another stage must follow it.")
        if not own and self.cfg.MODEL.DETECTOR != state.cfg.MODEL.DETECTOR:
            raise InputError(f"{stage} has another detector. Set ADAPT.OWN_DETECTOR in it.")
        super().validate(state)

    def _start(self, state: RunState) -> Weights | None:
        """A detector of another kind than the run's starts from its trunk's weights."""
        if self.cfg.MODEL.DETECTOR == state.cfg.MODEL.DETECTOR:
            return state.weights()
        weights = read_model_weights(editable(self.cfg))
        return weights if weights and weights.backbone_only else None

    def _hand_on(self, state: RunState, cfg: CfgNode) -> None:
        if not cfg.ADAPT.OWN_DETECTOR:
            super()._hand_on(state, cfg)

    def run(self, state: RunState) -> None:
        super().run(state)
        state.translator_weights = read_weights(str(state.folder.translator))

    def _save(self, state: RunState, trainer: Trainer) -> None:
        parts = trainer.model.detector, self.cfg, state.data.class_names
        save_detector(state.folder.translator, *parts, trainer.model.get_submodule("translator"))
        if self.cfg.MODEL.DETECTOR == state.cfg.MODEL.DETECTOR:
            super()._save(state, trainer)
        else:
            save_detector(state.folder.stage_detector(self.slot.name), *parts)
