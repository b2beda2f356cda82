"""Reading users' text files, and writing files that a kill cannot leave half done."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import yaml

from .errors import InputError

MAX_FILE_BYTES = 2**30


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None


def read_lines(path: Path) -> list[str]:
    """The stripped lines of a UTF-8 file, blank ones left out."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_start(path: Path, count: int = 2**16) -> bytes:
    """Enough of a file to tell its kind by, with UTF-16's zero bytes taken out."""
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(count).replace(b"\0", b"")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def read_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_bytes(path).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Mend or remove it.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}). Save or export it again.") from None


def read_yaml(path: Path, loader: Any = yaml.SafeLoader) -> dict[Any, Any]:
    text = read_bytes(path)
    try:
        content = yaml.load(text, loader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        hint = " Replace its no-break spaces with plain ones." * ("\xa0".encode() in text)
        raise InputError(f"{path}: not plain YAML.{hint} {cause}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected lines of `key: value`.")
    return content


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and, with `sync`, on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def as_json(content: Any, indent: int | None = 2) -> bytes:
    return f"{json.dumps(content, indent=indent, allow_nan=False)}\n".encode()


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    with replacing(path) as file:
        file.write(as_json(content, indent))
