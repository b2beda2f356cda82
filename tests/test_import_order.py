"""No import runs upward through the layers, or in a circle."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import domain_adapt

PACKAGE = Path(domain_adapt.__file__).parent
LAYERS = [  # each imports only from itself and those before it
    *("errors", "requirements", "methods", "files", "outputs", "host", "logs", "plugins", "tables"),
    *("ops", "config", "data", "modeling", "registration", "checkpoint", "inference"),
    *("evaluation", "labelling", "engine", "recipes", "deploy", "workflows", "cli", "__main__"),
]


def imports():
    """By module, the modules of the package that it imports anywhere."""
    files = {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): file
        for file in PACKAGE.rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, file in files.items():
        package = ".".join(file.parent.relative_to(PACKAGE.parent).parts)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{base}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in files else base for name in names}
        graph[module] &= files.keys() - {"domain_adapt"}  # its commands load on first use
    del graph["domain_adapt"]
    return graph


def layer(module):
    return LAYERS.index(module.split(".")[1])


def test_imports_run_downward_and_never_in_a_circle():
    graph = imports()
    assert graph["domain_adapt.recipes.run"] >= {"domain_adapt.host", "domain_adapt.recipes.stages"}
    assert [(a, b) for a, used in graph.items() for b in used if layer(b) > layer(a)] == []
    TopologicalSorter(graph).prepare()
