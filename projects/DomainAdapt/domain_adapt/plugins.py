"""Users' own terms, detectors, labellers and translators. A config can only name them: their code
runs when the user imports it, or gives it to --plugin."""

import importlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .errors import InputError

CONFIG_EXTENSIONS: list[Callable[[Any], None]] = []


def extend_config(add_keys: Callable[[Any], None]) -> Callable[[Any], None]:
    """Decorates a function that adds a plug-in's own keys to a config."""
    CONFIG_EXTENSIONS.append(add_keys)
    return add_keys


def load_plugins(plugins: Iterable[str]) -> None:
    """Imports each Python file or module. A file may import others beside it."""
    for plugin in plugins:
        name, file = plugin, Path(plugin).expanduser().absolute()
        if is_a_file := plugin.endswith(".py"):
            if not file.is_file():
                raise InputError(f"--plugin: {plugin}: no such file. Check the path.")
            name = file.stem
        sys.path.append(str(file.parent if is_a_file else Path.cwd()))
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise InputError(f"--plugin: {plugin}: {error}.") from None
        if is_a_file and not file.samefile(module.__file__ or "."):
            raise InputError(f"--plugin: another module is called {name}. Rename {plugin}.")


def look_up(key: str, name: str, registry: Any) -> Any:
    """The entry that a config key names, of a registry or a dict."""
    entries = dict(registry)
    if name not in entries:
        known = f"one of {', '.join(sorted(entries))}" if entries else "known"
        raise InputError(f"{key}: {name!r} is not {known}. Load one of your own with --plugin.")
    return entries[name]
