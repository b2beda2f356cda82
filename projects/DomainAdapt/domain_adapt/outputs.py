"""Which files are our own. A command replaces no others, and a reader takes none of them for data.

A run owns its documented names, which it takes only where none is in use. Every other command
records each file in a hidden journal, so a file that has been changed since is the user's.
"""

import hashlib
import io
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError, listing
from .files import replacing

RUN_FILES = (
    *("plan.json", "config.yaml", "detector.yaml", "model_final.pth", "translator.pth"),
    *("results.json", "scores.json", "selection.json", "metrics.json", "log.txt", "report.html"),
    *("checkpoints", "labeller", "tensorboard", "translated", "to-label"),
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


def _digest(content: bytes | Path) -> str:
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


class Outputs:
    """What one command has written below one folder."""

    def __init__(self, folder: Path, command: str) -> None:
        self.folder = folder
        self._journal = folder / f"{_JOURNAL_PREFIX}{command}"
        self._written: dict[Path, str] = {}  # by this object: each file's line in the journal
        self._found: dict[Path, str] = {}  # the same, by `earlier`

    def earlier(self) -> set[Path]:
        """The files that are still as the command wrote them."""
        lines = self._journal.read_bytes().splitlines() if self._journal.is_file() else []
        self._found = {}
        for line in lines:
            with suppress(OSError, ValueError, TypeError):  # a file is gone, or a kill cut the line
                name, digest = json.loads(line)
                inside = not os.path.isabs(name) and ".." not in Path(name).parts
                file = self.folder / name
                if inside and file.is_file() and _digest(file) == digest:
                    self._found[file] = line.decode()
        return set(self._found)

    def require_replaceable(self, files: Iterable[Path]) -> None:
        if present := set(filter(os.path.lexists, files)):
            require_unused(self.folder, sorted(present - self.earlier()))

    def _record(self, file: Path, content: bytes | Path) -> None:
        """The journal comes first, so that a kill leaves no file that it does not know."""
        line = json.dumps([file.relative_to(self.folder).as_posix(), _digest(content)])
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._journal.open("a") as journal:
            journal.write(f"\n{line}")
        self._written[file] = line

    def write(self, file: Path, content: bytes) -> Path:
        self._record(file, content)
        with replacing(file, sync=False) as stream:
            stream.write(content)
        return file

    @contextmanager
    def filling(self, file: Path) -> Iterator[Path]:
        """A place to write what is too large for memory. It becomes `file` once it is whole."""
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_name(f".{os.getpid()}.partial{file.suffix}")
        try:
            yield partial
            self._record(file, partial)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, files: Iterable[Path]) -> None:
        """Removes these earlier files, unless they were written again, and forgets changed ones."""
        for file in set(files) - self._written.keys():
            file.unlink(missing_ok=True)
            self._found.pop(file, None)
            for parent in file.relative_to(self.folder).parents[:-1]:
                with suppress(OSError):  # it is not empty
                    (self.folder / parent).rmdir()
        with replacing(self._journal) as journal:
            journal.write("\n".join((self._found | self._written).values()).encode())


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
