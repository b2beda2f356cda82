"""Reading and writing configs. Unlike Detectron2's reader, this one runs no code."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from .config import add_domain_adapt_config
from .errors import InputError, suggestion
from .files import read_yaml
from .methods import CONFIGS

Settings = dict[str, Any]  # values by dotted key, such as {"SOLVER.BASE_LR": 0.1}

_STOCK_ANCHOR_EXPRESSION = (
    "[[x, x * 2**(1.0/3), x * 2**(2.0/3) ] for x in [32, 64, 128, 256, 512 ]]"
)
# Keys that only Detectron2's git main has. At these values they change nothing.
_NEWER_DEFAULTS = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}


class _ConfigLoader(yaml.SafeLoader):
    def construct_stock_anchors(self, node: yaml.SequenceNode) -> list[list[float]]:
        if self.construct_sequence(node) != [_STOCK_ANCHOR_EXPRESSION]:
            raise yaml.YAMLError("It asks to run code. Write the value in its place.")
        return [[32 * 2 ** (level + step / 3) for step in range(3)] for level in range(5)]


_ConfigLoader.add_constructor(
    "tag:yaml.org,2002:python/object/apply:eval", _ConfigLoader.construct_stock_anchors
)
_ConfigLoader.add_constructor("tag:yaml.org,2002:python/tuple", _ConfigLoader.construct_sequence)


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_domain_adapt_config(cfg)
    return cfg


def load_config(path: str | Path, opts: Sequence[Any] = ()) -> CfgNode:
    cfg = default_config()
    merge_file(cfg, path)
    merge_opts(cfg, opts)
    return cfg


def merge_file(cfg: CfgNode, path: str | Path, *, own_folder_only: bool = False) -> None:
    """Merges a YAML file. A path that does not exist is looked up among the shipped configs.

    `own_folder_only` leaves out bases in other folders, which gives a method without its detector.
    """
    path = Path(path).expanduser()
    if not path.exists() and (CONFIGS / path).exists():
        path = CONFIGS / path
    chain: dict[Path, Settings] = {}
    while path.resolve() not in chain:
        settings = chain[path.resolve()] = flatten(read_yaml(path, _ConfigLoader))
        base = settings.pop("_BASE_", None)
        if base is None or (own_folder_only and "/" in base):
            for origin in reversed(chain):
                merge(cfg, chain[origin], str(origin))
            return
        path = path.parent / Path(str(base)).expanduser()
    raise InputError(f"{path}: its _BASE_ leads back to itself. Remove the loop.")


def pairs(opts: Sequence[Any], origin: str = "KEY VALUE options") -> Settings:
    if len(opts) % 2:
        raise InputError(f"{origin}: {opts[-1]!r} has no value. They come in pairs.")
    return dict(zip(opts[::2], opts[1::2], strict=True))


def merge_opts(cfg: CfgNode, opts: Sequence[Any], origin: str = "KEY VALUE options") -> None:
    merge(cfg, pairs(opts, origin), origin)


def merge(cfg: CfgNode, settings: Mapping[str, Any], origin: str = "config") -> None:
    known = flatten(cfg)
    cfg.FIT_TO_DATA = [key for key in cfg.FIT_TO_DATA if key not in settings]
    for key, value in settings.items():
        if key not in known:
            if (key, value) in _NEWER_DEFAULTS.items():
                continue
            raise InputError(f"{origin}: no key {key}.{suggestion(str(key).upper(), known)}")
        *sections, name = key.split(".")
        node = cfg
        for section in sections:
            node = node[section]
        try:
            node[name] = _convert(value, like=known[key])
        except (ValueError, OverflowError):
            message = f"{key} takes a value like {known[key]!r}, not {value!r}."
            raise InputError(f"{origin}: {message}") from None
    if "DATALOADER.NUM_WORKERS" in settings:
        # -1 asks us to choose, but Detectron2's own loaders would reject it in a saved config.
        loader = cfg.DATALOADER
        if "DATALOADER.AUTO_WORKERS" not in settings:
            loader.AUTO_WORKERS = loader.NUM_WORKERS < 0
        if loader.NUM_WORKERS < 0:
            loader.NUM_WORKERS = get_cfg().DATALOADER.NUM_WORKERS


def _convert(value: Any, like: Any) -> Any:
    """`value` in the type of `like`, accepting what people type: 1 for 1.0, false, a bare name."""
    if isinstance(like, str) and isinstance(value, str | int | float | Path):
        return str(value)
    if isinstance(value, str):
        value = _parse(value)
    if like is None or type(value) is type(like):
        return value
    if isinstance(like, list | tuple) and value is not None:
        return type(like)(value if isinstance(value, list | tuple) else [value])
    if {type(value), type(like)} == {int, float} and type(like)(value) == value:
        return type(like)(value)
    raise ValueError


def _parse(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if text.startswith("(") and text.endswith(")"):
            text = f"[{text[1:-1]}]"
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise ValueError from None


def flatten(node: Mapping[str, Any]) -> Settings:
    def walk(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if isinstance(value, Mapping):
                yield from walk(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value

    return dict(walk(node, ""))


def portable_settings(cfg: CfgNode) -> Settings:
    """All of our keys, and those of Detectron2's that are off their defaults, as plain values.

    Detectron2's versions differ in their keys, so a full dump from one fails to load in another.
    """
    stock = flatten(get_cfg())
    settings = {k: v for k, v in flatten(cfg).items() if k not in stock or v != stock[k]}
    settings.pop("MODEL.DEVICE", None)
    return yaml.safe_load(yaml.safe_dump(settings))


def to_yaml(settings: Settings) -> str:
    tree: dict[str, Any] = {"VERSION": 2}
    for key, value in settings.items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return yaml.safe_dump(tree, allow_unicode=True)
