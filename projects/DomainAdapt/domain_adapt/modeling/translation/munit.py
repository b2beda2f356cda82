"""MUNIT (Huang et al., 2018), whose styles act through adaptive normalisation, and INIT (Shen et
al., 2019), which also trains on objects."""

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..detectors import Detector
from ..terms import Step
from .instances import choose_instances, crop
from .losses import l1_sum
from .networks import STRIDE, STYLE_SIZE, AdaptiveBlocks
from .training import Losses, Real, Translation
from .translator import Content, Translator

_LEAST_CROP = 64  # what the discriminators can take


class MUNITNetwork(Translator):
    shares_blocks = has_noise = False

    def _styler(self, width: int, blocks: int) -> nn.Module:
        return AdaptiveBlocks(4 * width, blocks, self.norm)

    def _stylize(
        self, maps: Tensor, code: Tensor, contents: list[Content], domain: str
    ) -> tuple[Tensor, Tensor]:
        """The decoder has channels for a code, which stay empty."""
        styled = F.pad(self.stylers[domain](maps, code), (0, 0, 0, 0, 0, STYLE_SIZE))
        return styled.contiguous(memory_format=torch.channels_last), torch.zeros_like(code)


class MUNIT(Translation):
    network = MUNITNetwork

    def losses(self, step: Step, x: Real, y: Real) -> Losses:
        codes = torch.randn(2, len(x.images), STYLE_SIZE, device=x.images.device)
        with step.detector.fast_math():
            return self._swap(step, self.translator, x, y, *codes)

    def _swap(
        self, step: Step, net: Translator, x: Real, y: Real, code_x: Tensor, code_y: Tensor
    ) -> Losses:
        """Translates by these codes. Images, contents and codes must all come back."""
        own_x, own_y = (real.style(real.posterior(net)[0]) for real in (x, y))
        content_x, content_y = x.content(net), y.content(net)
        x_as_x, y_as_x = net.generate([content_x, content_y], [own_x, x.style(code_x)], x.domain)
        y_as_y, x_as_y = net.generate([content_y, content_x], [own_y, y.style(code_y)], y.domain)
        back_x, back_y = y.content(net, x_as_y), x.content(net, y_as_x)
        (x_again,) = net.generate([back_x], [own_x], x.domain)
        (y_again,) = net.generate([back_y], [own_y], y.domain)
        codes_again = x.posterior(net, y_as_x)[0], y.posterior(net, x_as_y)[0]
        if net is self.translator:
            self.show("real, translated", [x.images, x_as_y], [y.images, y_as_x])
        return self.adversarial_losses(step, self.games(x, y_as_x) | self.games(y, x_as_y)) | {
            "reconstruction": l1_sum((x_as_x, x.images), (y_as_y, y.images)),
            "content_regression": l1_sum(
                (back_x.maps, content_x.maps), (back_y.maps, content_y.maps)
            ),
            "latent_regression": l1_sum(*zip(codes_again, (code_x, code_y), strict=True)),
            "cross_cycle": l1_sum((x_again, x.images), (y_again, y.images)),
        }


class INIT(MUNIT):
    """Objects have networks of their own, which draw them in whole images' styles for the same
    discriminators. Translating needs neither them nor any box."""

    def __init__(self, cfg: CfgNode, detector: Detector) -> None:
        super().__init__(cfg, detector)
        self.for_objects = self.network(cfg)
        self.crop_size = max(cfg.MODEL.DUNIT.CROP_SIZE, _LEAST_CROP)

    def _objects(self, real: Real, boxes: list[Tensor]) -> Real:
        """Each image's largest object or, where it has none, the whole of it."""
        height, width = real.images.shape[2:]
        rows = real.images.new_tensor([[row, 0, 0, width, height] for row in range(len(boxes))])
        largest = choose_instances(boxes, 1, STRIDE).to(rows.device)
        rows[largest[:, 0].long()] = largest
        self.for_objects.observe(real.colors, real.domain)
        return real._replace(images=crop(real.images, rows, self.crop_size))

    def losses(self, step: Step, x: Real, y: Real) -> Losses:
        # The paper has boxes in both domains. Here the detector's best guess serves in the target.
        guessed = [
            own.pred_boxes.tensor[:1] for own in step.detector.detect(step.records["target"])
        ]
        true = [record["instances"].gt_boxes.tensor for record in step.records["source"]]
        objects = self._objects(x, true), self._objects(y, guessed)
        with step.detector.fast_math():
            codes = (real.posterior(self.translator)[0] for real in (x, y))
            parts = self._swap(step, self.for_objects, *objects, *codes)
        return {name: loss + parts[name] for name, loss in super().losses(step, x, y).items()}
