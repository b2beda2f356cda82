"""Creates timm's networks, and fetches their weights."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import timm
import torch
from huggingface_hub.utils import EntryNotFoundError
from timm.models import PretrainedCfg
from timm.models.swin_transformer import SwinTransformerBlock, window_partition
from timm.models.swin_transformer_v2 import SwinTransformerV2Block
from torch import Tensor

from ...errors import InputError, listing, suggestion

_SAFE_FILES = "model.safetensors", "open_clip_model.safetensors"
_TRIAL_SIZE = 96, 128


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def pretrained_config(name: str) -> PretrainedCfg:
    """Where a network's weights are, and how its input was normalised."""
    with suppress(RuntimeError):  # for a tag that the architecture does not have
        if timm.is_model(name):
            return timm.get_pretrained_cfg(name) or PretrainedCfg()
    known = timm.list_models(include_tags="." in name)
    raise InputError(f"timm has no model {name}.{suggestion(name, known)}")


def _cached_weights(config: PretrainedCfg) -> str | None:
    """The file in the hub's cache. Without one, this raises unless the hub answers at once: a
    download would go on trying for minutes."""
    if not config.hf_hub_id:
        return None
    repository, _, revision = config.hf_hub_id.partition("@")
    files = *_SAFE_FILES, config.hf_hub_filename or "pytorch_model.bin"
    for file in files:
        path = hub.try_to_load_from_cache(repository, file, revision=revision or None)
        if isinstance(path, str):
            return path
    with suppress(EntryNotFoundError):
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, files[0], revision=revision or None))
    return None


def create_timm_model(
    name: str, *, pretrained: bool, folder: str | None = None, **options: Any
) -> Any:
    """A timm network, with weights from the Hugging Face hub or from a copy of its folder.

    Args:
        folder: MODEL.TIMM.FOLDER, for the network that it is about.
    """
    config = pretrained_config(name)
    try:
        if pretrained and (
            file := Path(folder, _SAFE_FILES[0]) if folder else _cached_weights(config)
        ):
            # A custom loader is for the authors' own file, not the hub's.
            options["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub passes on the errors of whichever HTTP library it uses
        cause = _first_line(error)
        if isinstance(error, TypeError) or not pretrained:
            raise InputError(
                f"{name} does not suit this use ({cause}). Choose another network."
            ) from None
        mend = (
            f"set MODEL.TIMM.FOLDER to a folder with huggingface.co/timm/{name}'s model.safetensors"
        )
        if folder is None:
            mend = f"set HF_HOME to a copy of a Hugging Face cache that holds timm/{name}"
        raise InputError(f"Cannot load {name} ({cause}). With no network, {mend}.") from None


def map_names(network: Any) -> list[str]:
    """Detectron2's: res2 at stride 4 to res5 at stride 32."""
    return [
        f"res{int(math.log2(entry['reduction']))}" for entry in network.feature_info.get_dicts()
    ]


def feature_maps(network: Any, images: Tensor) -> list[Tensor]:
    """(N, C, H, W) each, also from a network that puts the channels last."""
    maps = network(images)
    if getattr(network, "output_fmt", None) == "NHWC":
        return [level.permute(0, 3, 1, 2) for level in maps]
    return maps


def _shift_mask(window: tuple[int, int], shift: tuple[int, int], maps: Tensor) -> Tensor:
    """Keeps apart the pixels that a Swin's cyclic shift joins, in padded (N, H, W, C) maps.

    It equals timm's mask, which takes the size as a constant and so cannot be exported.
    """
    rows, columns = (
        (torch.arange(side, device=maps.device) >= side - step).to(maps.dtype)
        for side, step in zip(maps.shape[1:3], shift, strict=True)
    )
    zones = 2 * rows[None, :, None, None] + columns[None, None, :, None]
    zones = window_partition(zones, window).view(-1, math.prod(window))
    return -100 * (zones[:, None] != zones[:, :, None]).to(maps.dtype)


def create_feature_network(name: str, *, pyramid: Sequence[str] = (), **options: Any) -> Any:
    """A network for `feature_maps`, tried on an image of a size that it was not trained at.

    Args:
        pyramid: the maps that an FPN will join. Each must be the image's size over its stride.
    """
    if name.startswith("swin"):
        options["strict_img_size"] = False
    network = create_timm_model(name, features_only=True, **options).eval()
    for block in network.modules():
        if isinstance(block, SwinTransformerBlock | SwinTransformerV2Block) and any(
            block.shift_size
        ):
            mask = partial(_shift_mask, block.window_size, block.shift_size)
            block.get_attn_mask = mask  # type: ignore[method-assign]
    mend = (
        "Choose one such as a ResNet, ConvNeXt, EfficientNet or Swin. "
        "A plain ViT goes with MODEL.BACKBONE.NAME build_frozen_vit_backbone."
    )
    try:
        with torch.no_grad():
            maps = feature_maps(network, torch.zeros(1, 3, *_TRIAL_SIZE))
    except (AssertionError, RuntimeError, ValueError) as error:
        cause = _first_line(error)
        raise InputError(f"{name} does not take images of any size ({cause}). {mend}") from None
    names = map_names(network)
    if missing := [level for level in pyramid if level not in names]:
        found = f"{listing(sorted(set(names)))}, and MODEL.FPN.IN_FEATURES needs {listing(missing)}"
        raise InputError(f"{name} gives {found}. {mend}")
    for level, given, entry in zip(names, maps, network.feature_info.get_dicts(), strict=True):
        size = [math.ceil(side / entry["reduction"]) for side in _TRIAL_SIZE]
        shape, expected = list(given.shape[1:]), [entry["num_chs"], *size]
        if shape[0] != expected[0] or (level in pyramid and shape != expected):
            raise InputError(f"{name} gives {level} as {shape}, not {expected}. {mend}")
    return network
