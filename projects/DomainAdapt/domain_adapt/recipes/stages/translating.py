"""The stage that redraws the source in the target's look."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from detectron2.utils import comm

from ...data.image_set import ImageSet, pack_paths
from ...errors import InputError
from ...inference.translators import (
    TRANSLATOR_REGISTRY,
    ImageTranslator,
    translate_set,
    translated_files,
)
from ...plugins import look_up
from ..state import RunState
from ..timing import Timings, timed
from .base import Cost, Stage

logger = logging.getLogger(__name__)
_FEWEST_IMAGES = 32


class TranslateSource(Stage):
    """The first of these in a run translates for all of them."""

    def _translator(self, state: RunState) -> ImageTranslator | None:
        kind = look_up("ADAPT.TRANSLATOR", self.cfg.ADAPT.TRANSLATOR, TRANSLATOR_REGISTRY)
        if kind.needs_training and not state.translator_weights:
            return None
        return kind(self.cfg, state.data.require("target"), state.translator_weights)

    def _count(self, steps: int) -> int:
        """The most images that a run of `steps` translates: one for each view that shows one."""
        users = (slot for slot in self.slots if slot.cfg.ADAPT.TRANSLATED_SOURCE)
        views = sum(slot.share * steps * slot.cfg.SOLVER.IMS_PER_BATCH for slot in users)
        return max(_FEWEST_IMAGES, round(views))

    def _translate(self, translator: ImageTranslator, images: ImageSet, folder: Path) -> None:
        draw, samples = translator.each_domain, translator.domains
        at_once = translator.is_thread_safe and self.cfg.MODEL.DEVICE == "cpu"
        translate_set(draw, images, folder, at_once=at_once, samples=samples, seed=self.cfg.SEED)

    def validate(self, state: RunState) -> None:
        if not self._translator(state):
            raise InputError(
                f"ADAPT.TRANSLATED_SOURCE needs an earlier stage that trains "
                f"{self.cfg.ADAPT.TRANSLATOR}, or another ADAPT.TRANSLATOR."
            )

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        if state.translator or not (translator := self._translator(state)):
            return lambda *_: 0.0
        state.translator, source = translator, state.data.views["source"]
        images = source.sample(4 * comm.get_world_size())
        with tempfile.TemporaryDirectory() as folder:
            each = timed(lambda: self._translate(translator, images, Path(folder))) / len(images)
        return lambda steps, _: each * min(len(source), self._count(steps))

    def run(self, state: RunState) -> None:
        # The budget may have left no step to train a translator in.
        if state.translator or not (translator := self._translator(state)):
            return
        source, folder = state.source(self.has_a_later_round), state.folder.translated
        if (most := self._count(state.cfg.SOLVER.MAX_ITER)) < len(source):
            source = source.with_objects().sample(most)
        if not comm.all_gather((folder / "annotations.json").exists())[0]:
            logger.info("Translating %d source images.", len(source))
            self._translate(translator, source, folder)
        comm.synchronize()
        state.translator, state.translated_from = translator, source
        copies = zip(*translated_files(source, folder, translator.domains), strict=True)
        state.translated = [replace(source, paths=pack_paths(files)) for files in copies]
