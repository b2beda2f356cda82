"""Where messages go. Progress and errors use stderr, so that stdout holds results alone."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import MemoryHandler
from pathlib import Path

from .errors import ReportedError, StoppedError

logger = logging.getLogger("domain_adapt")
BESIDE_A_BAR = "beside_a_bar"  # marks a line that a progress bar makes needless on the terminal


@contextmanager
def as_a_program() -> Iterator[None]:
    """Shows progress, hides the libraries' noise, and turns failures into an exit status."""
    console = logging.StreamHandler()
    console.addFilter(lambda record: os.environ.get("RANK", "0") == "0")
    console.addFilter(lambda record: not getattr(record, BESIDE_A_BAR, False))
    logger.addHandler(console)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # The first repeats every exception with a traceback; the second asks for a token.
    for noisy in "detectron2.engine.train_loop", "huggingface_hub.utils._http":
        logging.getLogger(noisy).disabled = True
    warnings.filterwarnings("ignore", module=r"PIL\.|huggingface_hub\.")
    warnings.filterwarnings("ignore", "torch.meshgrid|TypedStorage")  # Detectron2's old calls
    warnings.filterwarnings("ignore", module=r"torchvision\.models\._utils")  # and lpips's
    try:
        yield
    except ReportedError as error:
        print(error if isinstance(error, StoppedError) else f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(StoppedError.exit_status)
    finally:
        logger.removeHandler(console)


@contextmanager
def logging_to_file(path: Path) -> Iterator[Callable[[], None]]:
    """Messages are held back, and the file is not made, until what this yields is called."""
    file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace", delay=True)
    file.setFormatter(logging.Formatter("%(asctime)s  %(message)s", "%Y-%m-%d %H:%M:%S"))
    held = MemoryHandler(capacity=1)

    def start() -> None:
        path.touch()
        held.setTarget(file)
        held.flush()

    logger.addHandler(held)
    try:
        yield start
    finally:
        logger.removeHandler(held)
        held.close()
        file.close()
