"""numba invalidates a cached kernel only when its own file changes, so it may use no other."""

import ast
import dis
import importlib
import runpy
from pathlib import Path
from types import CodeType

import pytest
from numba.extending import is_jitted

import napari_mrfseg

PACKAGE_DIRECTORY = Path(napari_mrfseg.__file__).parent
KERNEL_FILES = [
    path
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if any(name in path.read_text("utf-8") for name in ("numba", "kernel"))
]


def get_global_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    nested = [get_global_names(item) for item in code.co_consts if isinstance(item, CodeType)]
    return names.union(*nested)


def get_variable_names(nodes: list[ast.AST]) -> set[str]:
    return {name.id for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name)}


def find_external_names(source: str) -> set[str]:
    """Return the globals imported from the package, and those whose definitions use them."""
    external = set()
    dependencies = {}
    for node in ast.parse(source).body:
        match node:
            case ast.ImportFrom() if node.level or node.module.startswith("napari_mrfseg"):
                external |= {alias.asname or alias.name for alias in node.names}
            case ast.Import():
                aliases = [alias for alias in node.names if alias.name.startswith("napari_mrfseg")]
                external |= {alias.asname or "napari_mrfseg" for alias in aliases}
            case ast.Assign() | ast.AnnAssign():
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                for name in get_variable_names(targets):
                    dependencies[name] = get_variable_names([node.value])
            case ast.FunctionDef():
                dependencies[node.name] = get_variable_names(node.body)
    while derived := {name for name, used in dependencies.items() if used & external} - external:
        external |= derived
    return external


def find_external_references(source: str, namespace: dict[str, object]) -> set[str]:
    """Return the external globals that the compiled functions defined in `namespace` load."""
    functions = [value.py_func for value in namespace.values() if is_jitted(value)]
    loaded = [
        get_global_names(function.__code__)
        for function in functions
        if function.__module__ == namespace["__name__"]
    ]
    return set().union(*loaded) & find_external_names(source)


@pytest.mark.parametrize("path", KERNEL_FILES, ids=lambda path: path.stem)
def test_kernels_use_nothing_from_another_file(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    assert find_external_references(path.read_text("utf-8"), vars(module)) == set()


@pytest.mark.parametrize(
    ("definition", "expression", "expected"),
    [
        ("from napari_mrfseg import InputError as SIZE", "SIZE", {"SIZE"}),
        ("from napari_mrfseg import learn", "learn()", {"learn"}),
        ("import napari_mrfseg as mrf", "mrf.SIZE", {"mrf"}),
        ("import napari_mrfseg as mrf\nSIZE = len(mrf.__name__)", "SIZE", {"SIZE"}),
        ("SIZE = 4", "SIZE", set()),
    ],
    ids=["constant", "function", "attribute", "derived constant", "local constant"],
)
def test_external_reference_detection(tmp_path, definition, expression, expected):
    source = f"import numba\n{definition}\n@numba.njit\ndef get_size(): return {expression}\n"
    path = tmp_path / "example.py"
    path.write_text(source, "utf-8")
    assert find_external_references(source, runpy.run_path(str(path))) == expected
