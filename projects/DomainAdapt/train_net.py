#!/usr/bin/env python
"""Trains or scores a config, with Detectron2's usual options. KEY VALUE pairs set config keys."""

import time

import domain_adapt
from domain_adapt.cli import Parser, add_plugins_option, positive
from domain_adapt.logs import as_a_program


def main() -> None:
    parser = Parser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--config-file", required=True, metavar="FILE")
    add("--eval-only", action="store_true", help="score MODEL.WEIGHTS, or OUTPUT_DIR's detector")
    add("--resume", action="store_true", help="go on with the run in OUTPUT_DIR")
    add("--num-gpus", type=positive(int), default=1, help="processes on each machine")
    add("--num-machines", type=positive(int), default=1)
    add("--machine-rank", type=int, default=0)
    add("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0")
    add_plugins_option(parser)
    options = parser.parse_with_opts(None) | {"started": time.monotonic()}
    with as_a_program():
        domain_adapt.train_net(**options)


if __name__ == "__main__":
    main()
