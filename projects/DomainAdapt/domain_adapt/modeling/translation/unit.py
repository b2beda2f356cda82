"""UNIT (Liu et al., 2017): two variational autoencoders with one latent space, and no styles."""

from ..terms import Step
from .losses import content_kl, l1_sum
from .training import Losses, Real, Translation
from .translator import Translator


class UNITNetwork(Translator):
    has_styles = False


class UNIT(Translation):
    network = UNITNetwork

    def losses(self, step: Step, x: Real, y: Real) -> Losses:
        net = self.translator
        with step.detector.fast_math():
            contents = [x.content(net), y.content(net)]
            x_as_x, y_as_x = net.generate(contents, [x.style()] * 2, x.domain)
            x_as_y, y_as_y = net.generate(contents, [y.style()] * 2, y.domain)
            contents += [y.content(net, x_as_y), x.content(net, y_as_x)]
            (x_again,) = net.generate(contents[2:3], [x.style()], x.domain)
            (y_again,) = net.generate(contents[3:], [y.style()], y.domain)
            losses = self.adversarial_losses(step, self.games(x, y_as_x) | self.games(y, x_as_y))
        self.show("real, translated", [x.images, x_as_y], [y.images, y_as_x])
        return losses | {
            "reconstruction": l1_sum((x_as_x, x.images), (y_as_y, y.images)),
            "cross_cycle": l1_sum((x_again, x.images), (y_again, y.images)),
            "content_norm": content_kl(*(content.maps for content in contents)),
        }
