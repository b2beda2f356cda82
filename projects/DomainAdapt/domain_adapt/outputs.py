"""Which files are our own. A command replaces no others, and a reader takes none of them for data.

A run owns its documented names, which it takes only where none is in use. Every other command
records each file in a hidden journal, so a file that has been changed since is the user's.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from .errors import InputError, listing
from .files import replacing

RUN_FILES = (
    *("plan.json", "config.yaml", "detector.yaml", "model_final.pth", "translator.pth"),
    *("results.json", "scores.json", "selection.json", "metrics.json", "log.txt", "report.html"),
    *("checkpoints", "labeller", "tensorboard", "translated"),
)
_PLAN_KEYS = {"format_version", "minutes", "data", "config"}
_JOURNAL_PREFIX = ".domainadapt-"


def holds_a_run(folder: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return json.loads((folder / "plan.json").read_bytes()).keys() >= _PLAN_KEYS
    return False


def require_unused(folder: Path, foreign: Iterable[Path]) -> None:
    if names := [file.relative_to(folder) for file in foreign]:
        raise InputError(
            f"{folder} has files that this command did not write, and would replace: "
            f"{listing(names, 3)}. Move them, or give another output."
        )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class Outputs:
    """What one command has written below one folder."""

    def __init__(self, folder: Path, command: str) -> None:
        self.folder = folder
        self._journal = folder / f"{_JOURNAL_PREFIX}{command}"
        self._written: dict[Path, str] = {}  # by this object: each file's line in the journal

    def earlier(self) -> set[Path]:
        """The files that are still as the command wrote them."""
        lines = self._journal.read_bytes().splitlines() if self._journal.is_file() else []
        files = set()
        for line in lines:
            with suppress(OSError, ValueError, TypeError):  # a file is gone, or a kill cut the line
                name, digest = json.loads(line)
                inside = not os.path.isabs(name) and ".." not in Path(name).parts
                file = self.folder / name
                if inside and file.is_file() and _digest(file.read_bytes()) == digest:
                    files.add(file)
        return files

    def require_replaceable(self, files: Iterable[Path]) -> None:
        if present := set(filter(os.path.lexists, files)):
            require_unused(self.folder, sorted(present - self.earlier()))

    def write(self, file: Path, content: bytes) -> Path:
        """The journal comes first, so that a kill leaves no file that it does not know."""
        line = json.dumps([file.relative_to(self.folder).as_posix(), _digest(content)])
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._journal.open("a") as journal:
            journal.write(f"\n{line}")
        self._written[file] = line
        with replacing(file, sync=False) as stream:
            stream.write(content)
        return file

    def remove(self, files: Iterable[Path]) -> None:
        """Removes earlier files that were not written again, and forgets all but the new ones."""
        for file in set(files) - self._written.keys():
            file.unlink(missing_ok=True)
            for parent in file.relative_to(self.folder).parents[:-1]:
                with suppress(OSError):  # it is not empty
                    (self.folder / parent).rmdir()
        with replacing(self._journal) as journal:
            journal.write("\n".join(self._written.values()).encode())


def own_output(folder: Path, names: Collection[str], *, given: bool) -> set[Path]:
    """The files and folders that our commands wrote from `folder`, whose files are `names`.

    A translated set is made to be read, so it is data where its folder is the one that was `given`.
    """
    found: set[Path] = set()
    if "plan.json" in names and holds_a_run(folder):
        found.update(folder / name for name in RUN_FILES)
    for name in names:
        command = name.removeprefix(_JOURNAL_PREFIX)
        if command != name and not (given and command == "translate"):
            found |= Outputs(folder, command).earlier()
    return found
