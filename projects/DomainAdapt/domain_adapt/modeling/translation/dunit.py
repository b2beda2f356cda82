"""DUNIT (Bhattacharjee et al., 2020): DRIT's translator, made aware of the objects in an image."""

import math

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..detectors import DenseDetector, Detector
from ..terms import Step
from .discriminators import ContentDiscriminator
from .instances import choose_instances, crop, paste
from .losses import (
    content_kl,
    gan_loss,
    instance_consistency_loss,
    l1_sum,
    mode_seeking_loss,
    style_kl,
)
from .networks import STRIDE, content_encoder, with_style
from .retouching import color_moments, standardized
from .training import Losses, Real, Translation, frozen_weights
from .translator import Content, Translator, for_each_domain

_CONTENT_GRADIENT_LIMIT = 5.0


class DUNITNetwork(Translator):
    """DRIT's networks and E^ci. With MAX_INSTANCES 0 it is plain DRIT."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        options = cfg.MODEL.DUNIT
        self.max_instances: int = options.MAX_INSTANCES
        self.crop_size: int = options.CROP_SIZE
        self.training_area = math.prod(cfg.INPUT.TRAIN_SIZE or [cfg.INPUT.MAX_SIZE_TEST] * 2)
        if self.max_instances:
            self.instance_encoder = content_encoder(options.WIDTH, options.BLOCKS + 1, self.norm)
            self.instance_stylers = for_each_domain(self._styler, options.WIDTH, options.BLOCKS)

    def encode(
        self,
        images: Tensor,
        domain: str,
        boxes: list[Tensor] | None = None,
        colors: Tensor | None = None,
    ) -> Content:
        content = super().encode(images, domain, None, colors)
        if boxes is None or not self.max_instances:
            return content
        # A whole image gets as many instances for its area as a training crop does.
        most = round(self.max_instances * max(1, images[0, 0].numel() / self.training_area))
        instances = choose_instances(boxes, most, STRIDE).to(images.device)
        if not len(instances):
            return content
        patches = self.instance_encoder(crop(content.image, instances, self.crop_size))
        return Content(content.maps, content.image, instances, self._noisy(patches))

    def _stylize(
        self, maps: Tensor, code: Tensor, contents: list[Content], domain: str
    ) -> tuple[Tensor, Tensor]:
        maps, rows, patches = super()._stylize(maps, code, contents, domain)[0], [], []
        for position, content in enumerate(contents):
            if content.instances is not None and content.patches is not None:
                owners, boxes = content.instances.split([1, 4], dim=1)
                rows.append(torch.cat([owners + position * len(content.maps), boxes], dim=1))
                patches.append(content.patches)
        if not rows:
            return maps, code
        instances = torch.cat(rows)
        styled = with_style(torch.cat(patches), code[instances[:, 0].long()])
        return paste(maps, self.instance_stylers[domain](styled), instances, STRIDE), code


def _sample(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + torch.randn_like(mean) * (log_variance / 2).exp()


class DUNIT(Translation):
    network = DUNITNetwork
    fakes = "encoded", "random"  # by where their styles come from
    gan_loss = staticmethod(gan_loss)

    def __init__(self, cfg: CfgNode, detector: Detector) -> None:
        super().__init__(cfg, detector)
        content = ContentDiscriminator(cfg.MODEL.DUNIT.WIDTH, 3 if self.translator.retouch else 7)
        self.discriminator["content"] = content.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.start: float = cfg.ADAPT.START

    def before_update(self) -> None:
        parameters = self.discriminator["content"].parameters()
        nn.utils.clip_grad_norm_(parameters, _CONTENT_GRADIENT_LIMIT)

    def losses(self, step: Step, x: Real, y: Real) -> Losses:
        with step.detector.fast_math():
            losses, translations = self._translation_losses(step, x, y)
        return losses | self._detection_losses(step, translations)

    def _translation_losses(self, step: Step, x: Real, y: Real) -> tuple[Losses, list[Tensor]]:
        net = self.translator
        boxes = [record["instances"].gt_boxes.tensor.cpu() for record in step.records["source"]]
        content_x, content_y = net.encode(x.images, x.domain, boxes, x.colors), y.content(net)
        posterior_x, posterior_y = x.posterior(net), y.posterior(net)
        style_x, style_y = x.style(_sample(*posterior_x)), y.style(_sample(*posterior_y))
        noise = torch.randn_like(style_x.code)

        x_as_x, y_as_x, random_x = net.generate(
            [content_x, content_y, content_y], [style_x, style_x, x.style(noise)], x.domain
        )
        # The random style gets no instances, so the global path must be right on its own. If it
        # saw only the objects left over, it would learn to draw those as some other kind.
        bare_x = Content(content_x.maps, content_x.image)
        y_as_y, x_as_y, random_y = net.generate(
            [content_y, content_x, bare_x], [style_y, style_y, y.style(noise)], y.domain
        )
        # The cross cycle: swapping the translations' styles once more must give x and y back.
        style_x_again = x.style(_sample(*x.posterior(net, y_as_x)))
        style_y_again = y.style(_sample(*y.posterior(net, x_as_y)))
        content_x_again = net.encode(x_as_y, y.domain, boxes, y.colors)
        (x_again,) = net.generate([content_x_again], [style_x_again], x.domain)
        (y_again,) = net.generate([x.content(net, y_as_x)], [style_y_again], y.domain)

        with frozen_weights(net.style_encoders):
            noise_again = x.posterior(net, random_x)[0], y.posterior(net, random_y)[0]
        with frozen_weights(judge := self.discriminator["content"]):
            undecided = [gan_loss(judge([own.maps]), 0.5) for own in (content_x, content_y)]
        games = self.games(x, y_as_x, random_x) | self.games(y, x_as_y, random_y)
        contents = {"content": ([content_x.maps], [content_y.maps])}
        losses = {
            "reconstruction": l1_sum((x_as_x, x.images), (y_as_y, y.images)),
            "cross_cycle": l1_sum((x_again, x.images), (y_again, y.images)),
            "style_kl": style_kl(*posterior_x) + style_kl(*posterior_y),
            "content_norm": content_kl(content_x.maps, content_y.maps),
            "latent_regression": l1_sum(*((guess, noise) for guess in noise_again)),
            "gan": self.generators_loss(games),
            "content_gan": torch.stack(undecided).sum(),
            "discriminators": self.discriminators_loss(step, games | contents),
        }
        if self.weights["mode_seeking"]:
            other = torch.randn_like(noise)
            (other_x,) = net.generate([content_y], [x.style(other)], x.domain)
            (other_y,) = net.generate([bare_x], [y.style(other)], y.domain)
            drawn = [random_x, other_x, random_y, other_y]
            if net.real_colors:  # they set the brightness, and a code must not undo that
                drawn = [standardized(own, color_moments(own)) * x.images.std() for own in drawn]
            pairs = (drawn[0], drawn[1]), (drawn[2], drawn[3])
            seeking = [mode_seeking_loss(pair, (noise, other)) for pair in pairs]
            losses["mode_seeking"] = torch.stack(seeking).sum()
        self.show(
            "real, translated, with a random style, reconstructed, cycled",
            [x.images, x_as_y, random_y, x_as_x, x_again],
            [y.images, y_as_x, random_x, y_as_y, y_again],
        )
        return losses, [x_as_y, random_y]

    def _detection_losses(self, step: Step, translations: list[Tensor]) -> Losses:
        """Each translation must show the detector the objects of x, in the same places. That holds
        for the random style too, since it draws the set that a detector later trains on."""
        detector, copies = step.detector, len(translations)
        wanted = self.weights["detection"] or self.weights["instance_consistency"]
        if not wanted or step.progress < self.start:
            return {}
        outputs = detector.forward_pixels(127.5 * (torch.cat(translations) + 1))
        errors = detector.losses(outputs, copies * step.records["source"], pseudo=True)
        losses = {"detection": torch.stack(list(errors.values())).sum()}
        # The consistency loss pairs detections by their anchors.
        if self.weights["instance_consistency"] and isinstance(detector, DenseDetector):
            boxes, scores = detector.anchor_boxes(step.outputs["source"])
            real = boxes.repeat(copies, 1, 1), scores.repeat(copies, 1)
            translated = detector.anchor_boxes(outputs)
            losses["instance_consistency"] = instance_consistency_loss(real, translated)
        return losses
