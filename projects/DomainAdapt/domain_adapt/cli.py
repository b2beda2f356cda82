"""The `domainadapt` command: a thin layer over the Python functions of the same names.

Nothing here imports torch before the options are parsed.
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import domain_adapt

from . import tables
from .errors import InputError
from .logs import as_a_program
from .methods import DEFAULT_METHOD, DEFAULT_MINUTES, METHODS
from .plugins import load_plugins


class _Once(argparse.Action):
    """By default, argparse lets a repeated option replace the first without a word."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        if self.dest in (given := vars(options).setdefault("_given", set())):
            parser.error(f"{flag} is given twice")
        given.add(self.dest)
        setattr(options, self.dest, True if self.nargs == 0 else value)


class Parser(argparse.ArgumentParser):
    """Takes KEY VALUE pairs anywhere among the options, and fails with one line."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.register("action", None, _Once)
        self.register("action", "store_true", partial(_Once, nargs=0, default=False))

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")

    def parse_with_opts(self, arguments: Sequence[str] | None) -> dict[str, Any]:
        options, opts = self.parse_known_args(arguments)
        if unknown := [word for word in opts if word.startswith("--")]:
            self.error(f"there is no option {unknown[0]}")
        vars(options).pop("_given", None)
        return vars(options) | {"opts": opts}


def positive(kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return kind(text)

    return number


def _add_stock_weights_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--config-file", metavar="F", help="the architecture, as a config")
    command.add_argument(
        "--classes",
        metavar="A,B",
        type=lambda text: [name.strip() for name in text.split(",")],
        help="a stock checkpoint's classes in order, or else the classes to find",
    )


def _add_class_map(command: argparse.ArgumentParser) -> None:
    meaning = "YAML lines of `old: new`, `old: drop` or `old: ignore`"
    command.add_argument("--class-map", metavar="FILE", help=meaning)


def add_plugins_option(command: argparse.ArgumentParser) -> None:
    meaning = "a Python file or module with terms, detectors, labellers or translators of your own"
    command.add_argument(
        "--plugin", action="append", default=[], dest="plugins", metavar="FILE.py", help=meaning
    )


def _add_threshold(command: argparse.ArgumentParser) -> None:
    meaning = "the score at which a detection counts; by default, the detector's own for each class"
    command.add_argument("--threshold", type=float, metavar="T", help=meaning)


def _add_json(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON instead of a table")


def _add_adapt(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    meaning = "labelled images of the old kind; it may repeat"
    add("--source", action="append", metavar="DATA", help=meaning)
    add(
        "--target",
        required=True,
        metavar="IMAGES",
        help="unlabelled images or video of the new kind",
    )
    add("--labelled-target", metavar="DATA", help="a few labelled images of the new kind")
    add("--output", required=True, metavar="DIR", help="where the run is written")
    add("--test", metavar="DATA", help="labelled images of the new kind, only ever scored")
    meaning = f"{DEFAULT_METHOD} by default, or that of --config-file; one of %(choices)s"
    add("--method", choices=METHODS, metavar="NAME", help=meaning)
    budget = command.add_mutually_exclusive_group().add_argument
    budget("--minutes", type=positive(float), metavar="N", help=f"{DEFAULT_MINUTES:g} by default")
    budget("--steps", type=positive(int), metavar="N", help="a budget that repeats exactly")
    add("--seed", type=int, metavar="N", help="0 by default")
    add("--resume", action="store_true", help="go on with the run in --output")
    add("--weights", metavar="MODEL", help="start from this detector")
    meaning = "a pretrained detector or a file of predictions, to label the target; it may repeat"
    add("--labeller", action="append", metavar="MODEL|PREDICTIONS|none", help=meaning)
    _add_stock_weights_options(command)
    _add_class_map(command)


def _add_evaluate(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", metavar="DATA", help="labelled images")
    scored = command.add_mutually_exclusive_group(required=True).add_argument
    scored("--weights", metavar="MODEL", help="a detector to run")
    scored("--predictions", metavar="FILE", help="detections in COCO's JSON")
    _add_threshold(command)
    _add_json(command)
    _add_stock_weights_options(command)
    _add_class_map(command)


def _add_check(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", metavar="DATA", help="images, with or without labels")
    _add_json(command)
    _add_class_map(command)


def _add_predict(command: argparse.ArgumentParser) -> None:
    command.add_argument("images", metavar="IMAGES", help="a folder, an image or a video")
    command.add_argument("--weights", required=True, metavar="MODEL", help="the detector")
    command.add_argument("--output", required=True, metavar="DIR", help="for the JSON and pictures")
    _add_threshold(command)
    forms = ["coco", "yolo", "voc", "cvat", "label-studio"]
    command.add_argument("--format", choices=forms, help="also write labels/, for that tool")
    _add_stock_weights_options(command)


def _add_translate(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("data", metavar="DATA", help="images, with or without labels")
    add("--weights", required=True, metavar="FILE", help="a run's translator.pth")
    add("--output", required=True, metavar="DIR", help="a new folder")
    add("--to", choices=["target", "source"], default="target", help="the look to give them")
    add("--style", metavar="IMAGE", help="an image of that domain; styles are random without it")
    add("--samples", type=positive(int), default=1, metavar="N", help="random styles an image")


def _add_export(command: argparse.ArgumentParser) -> None:
    command.add_argument("--weights", required=True, metavar="MODEL", help="the detector")
    command.add_argument("--output", required=True, metavar="FILE.onnx")
    command.add_argument("--int8", metavar="IMAGES", help="quantise it, calibrated on these")
    _add_stock_weights_options(command)


# By name: the summary, what adds its options, and what shows its result.
_COMMANDS: dict[str, tuple[str, Callable[[Any], None], Callable[[Any], str]]] = {
    "adapt": ("train a detector for the target's images", _add_adapt, tables.before_and_after),
    "evaluate": ("score a detector, or its detections", _add_evaluate, tables.scores),
    "check": ("count a data set, and list its problems", _add_check, tables.findings),
    "predict": ("detect objects, into JSON and pictures", _add_predict, str),
    "translate": ("redraw images in the other domain's look", _add_translate, str),
    "export": ("write a detector as an ONNX file", _add_export, str),
}


def build_parser() -> Parser:
    parser = Parser(prog="domainadapt", description=domain_adapt.__doc__, allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    epilog = (
        "DATA is a folder, an annotation file or a catalog name. KEY VALUE pairs set config keys."
    )
    for name, (summary, add_options, _) in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
        )
        add_options(command)
        add_plugins_option(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = build_parser().parse_with_opts(arguments)
    command, as_json = options.pop("command"), options.pop("json", False)
    if command == "adapt":  # its minutes pay for importing PyTorch too
        options["started"] = time.monotonic()
    with as_a_program():
        function = getattr(domain_adapt, command)
        load_plugins(options.pop("plugins"))
        result = function(**options)
        if text := json.dumps(result, indent=2) if as_json else _COMMANDS[command][2](result):
            print(text)
        if command == "check" and any(problem["fatal"] for problem in result["problems"]):
            raise InputError(f"{options['data']} cannot be used until its errors are mended.")
