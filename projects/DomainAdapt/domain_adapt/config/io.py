"""Reading and writing configs. Unlike Detectron2's reader, this one runs no code."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from ..errors import InputError, suggestion
from ..files import read_yaml
from ..methods import CONFIGS
from .defaults import add_domain_adapt_config
from .migration import migrate

Settings = dict[str, Any]  # values by dotted key, such as {"SOLVER.BASE_LR": 0.1}

_STOCK_ANCHOR_EXPRESSION = (
    "[[x, x * 2**(1.0/3), x * 2**(2.0/3) ] for x in [32, 64, 128, 256, 512 ]]"
)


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
    path = _find(path, Path())
    chain: dict[Path, Settings] = {}
    while path.resolve() not in chain:
        settings = chain[path.resolve()] = flatten(read_yaml(path, _ConfigLoader))
        base = settings.pop("_BASE_", None)
        if base is None or (own_folder_only and "/" in base):
            for origin in reversed(chain):
                merge(cfg, chain[origin], str(origin))
            return
        path = _find(str(base), path.parent)
    raise InputError(f"{path}: its _BASE_ leads back to itself. Remove the loop.")


def _find(name: str | Path, folder: Path) -> Path:
    own, shipped = (place / Path(name).expanduser() for place in (folder, CONFIGS))
    return shipped if shipped.exists() and not own.exists() else own


def pairs(opts: Sequence[Any], origin: str = "KEY VALUE options") -> Settings:
    if len(opts) % 2:
        raise InputError(f"{origin}: {opts[-1]!r} has no value. They come in pairs.")
    return dict(zip(opts[::2], opts[1::2], strict=True))


def merge_opts(cfg: CfgNode, opts: Sequence[Any], origin: str = "KEY VALUE options") -> None:
    merge(cfg, pairs(opts, origin), origin)


def editable(cfg: CfgNode) -> CfgNode:
    """A copy that may be changed."""
    (copy := cfg.clone()).defrost()
    return copy


def derive(cfg: CfgNode, settings: Mapping[str, Any], origin: str = "config") -> CfgNode:
    """A frozen copy with other values for some keys."""
    merge(copy := editable(cfg), settings, origin)
    copy.freeze()
    return copy


def merge(cfg: CfgNode, settings: Mapping[str, Any], origin: str = "config") -> None:
    known = flatten(cfg)
    cfg.FIT_TO_DATA = [key for key in cfg.FIT_TO_DATA if key not in settings]
    for key, value in migrate(settings, known).items():
        if key not in known:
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
