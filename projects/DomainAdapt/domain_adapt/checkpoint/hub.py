"""Detectors of the `transformers` library, by their hub name or folder. None of their code runs."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import huggingface_hub as hub

from ..config.io import Settings
from ..errors import InputError
from ..modeling.transformers_model import TransformersDetector, auto_class
from .weights import Weights

_FILE_SUFFIXES = {".pth", ".pt", ".pkl", ".ckpt", ".bin", ".safetensors", ".onnx", ".json", ".yaml"}
_QUERIED, _CAPTIONED = {"owlvit", "owlv2"}, {"grounding-dino", "mm-grounding-dino"}
_UNUSED_LABEL = "N/A"  # DETR keeps COCO's gaps


def is_hub_model(location: str) -> bool:
    """A path that exists is no hub name, and nor is one in a folder that does."""
    path = Path(location).expanduser()
    if path.exists() or path.parent.exists():
        return (path / "config.json").is_file()
    return (
        bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", location)) and path.suffix not in _FILE_SUFFIXES
    )


def read_hub_model(location: str, queries: Sequence[str]) -> Weights:
    """`queries` are the classes for an open-vocabulary model to find."""
    files = Path(location).expanduser().glob("*")
    try:
        return _read(location, tuple(queries), frozenset(f.stat().st_mtime_ns for f in files))
    except InputError:
        raise
    except Exception as error:  # each family, and the hub's HTTP library, has errors of its own
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{location} is no file, and no `transformers` detector that can be had ({cause}). "
            "Check the name. With no network, give a folder that holds the model."
        ) from None


def _loading_options(name: str) -> dict[str, bool]:
    """Cached weights need no network. For others, this fails at once where the hub does not
    answer: a download would go on trying for minutes."""
    files = "model.safetensors", "pytorch_model.bin"
    cached = (isinstance(hub.try_to_load_from_cache(name, file), str) for file in files)
    if not (is_local := Path(name).exists() or any(cached)):
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json"))
    return {"trust_remote_code": False, "local_files_only": is_local}


@lru_cache(maxsize=1)  # a command asks once for the config, and again for the weights
def _read(location: str, queries: tuple[str, ...], change_times: frozenset[int]) -> Weights:
    closed, name = auto_class(open_vocabulary=False), str(Path(location).expanduser())
    from transformers import AutoConfig, AutoImageProcessor, AutoTokenizer

    options = _loading_options(name)
    config = AutoConfig.from_pretrained(name, **options)
    if config.model_type in _QUERIED | _CAPTIONED:
        if not queries:
            raise InputError(f"{location} finds whatever it is asked for. Add --classes.")
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
        prompt = _as_queries if config.model_type in _QUERIED else _as_caption
        class_names, (tokens, columns) = list(queries), prompt(tokenizer, queries)
        own: Settings = {"PROMPT": json.dumps(tokens), "COLUMNS": columns, "NMS_THRESH_TEST": 0.5}
    else:
        labels = {int(k): v for k, v in config.id2label.items() if v != _UNUSED_LABEL}
        class_names = [labels[index] for index in sorted(labels)]
        own = {"COLUMNS": [[index] for index in sorted(labels)]}

    kind = auto_class(open_vocabulary=True) if "PROMPT" in own else closed
    network, report = kind.from_pretrained(name, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{location} is no trained detector: it lacks {missing[0]}.")
    own["CONFIG"] = network.config.to_json_string(use_diff=False)
    settings = {f"MODEL.TRANSFORMERS.{key}": value for key, value in own.items()}
    settings |= _preprocessing(AutoImageProcessor.from_pretrained(name, **options), config)
    settings["MODEL.META_ARCHITECTURE"] = TransformersDetector.__name__
    state = {f"network.{key}": value for key, value in network.state_dict().items()}
    return Weights(location, state, class_names, settings)


def _as_queries(tokenizer: Any, names: Sequence[str]) -> tuple[dict[str, Any], list[list[int]]]:
    """OWL-ViT's prompt: a text for each class."""
    texts = [f"a photo of a {name}" for name in names]
    tokens = tokenizer(texts, padding="max_length", truncation=True)
    kept = {key: tokens[key] for key in ("input_ids", "attention_mask")}
    return kept, [[index] for index in range(len(names))]


def _as_caption(tokenizer: Any, names: Sequence[str]) -> tuple[dict[str, Any], list[list[int]]]:
    """Grounding DINO's prompt: one text, in which a full stop ends each class."""
    ids, columns = [tokenizer.cls_token_id], []
    for name in names:
        own = tokenizer(name.lower().replace(".", " "), add_special_tokens=False)["input_ids"]
        columns.append(list(range(len(ids), len(ids) + len(own))))
        ids += [*own, tokenizer.convert_tokens_to_ids(".")]
    return {"input_ids": [[*ids, tokenizer.sep_token_id]]}, columns


def _preprocessing(processor: Any, config: Any) -> Settings:
    mean, std = (
        (processor.image_mean, processor.image_std)
        if processor.do_normalize
        else ([0] * 3, [1] * 3)
    )
    settings: Settings = {
        "INPUT.FORMAT": "RGB",
        "MODEL.PIXEL_MEAN": [255.0 * value for value in mean],
        "MODEL.PIXEL_STD": [255.0 * value for value in std],
    }
    if shortest := processor.size.get("shortest_edge"):
        longest = processor.size.get("longest_edge") or 2 * shortest
        return settings | {"INPUT.MIN_SIZE_TEST": shortest, "INPUT.MAX_SIZE_TEST": longest}
    size = processor.size["height"], processor.size["width"]
    return settings | {
        "INPUT.MIN_SIZE_TEST": 0,
        "MODEL.TRANSFORMERS.INPUT_SIZE": size,
        "MODEL.TRANSFORMERS.PAD_TO_SQUARE": config.model_type == "owlv2",
    }
