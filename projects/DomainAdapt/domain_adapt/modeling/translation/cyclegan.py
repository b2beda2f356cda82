"""CycleGAN (Zhu et al., 2017): a generator for each direction, and no styles."""

from torch import Tensor

from ..terms import Step
from .losses import l1_sum
from .training import Losses, Real, Translation
from .translator import Translator


class CycleGANNetwork(Translator):
    """A generator is one domain's encoder and the other's decoder."""

    has_styles = shares_blocks = has_noise = False


class CycleGAN(Translation):
    network = CycleGANNetwork

    def _draw(self, images: Tensor, like: Real, start: Real, end: Real) -> Tensor:
        """Passes `images`, which have the colours of `like`, through the generator start to end."""
        content = self.translator.encode(images, start.domain, None, like.colors)
        return self.translator.generate([content], [end.style()], end.domain)[0]

    def losses(self, step: Step, x: Real, y: Real) -> Losses:
        with step.detector.fast_math():
            x_as_y, y_as_x = self._draw(x.images, x, x, y), self._draw(y.images, y, y, x)
            losses = self.adversarial_losses(step, self.games(x, y_as_x) | self.games(y, x_as_y))
            if self.weights["cross_cycle"]:
                x_again, y_again = self._draw(x_as_y, y, y, x), self._draw(y_as_x, x, x, y)
                losses["cross_cycle"] = l1_sum((x_again, x.images), (y_again, y.images))
            if self.weights["identity"]:
                x_kept, y_kept = self._draw(x.images, x, y, x), self._draw(y.images, y, x, y)
                losses["identity"] = l1_sum((x_kept, x.images), (y_kept, y.images))
        self.show("real, translated", [x.images, x_as_y], [y.images, y_as_x])
        return losses
