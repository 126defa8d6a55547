"""The layers import downwards only, and a build with nothing to do imports nothing slow."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import releasebuild
from support.toys import write_all

PACKAGE = Path(releasebuild.__file__).parent

MAY_IMPORT = {
    "api": [],
    "formats": ["posix"],
    "conventions": ["api", "formats"],
    "stores": ["api", "formats", "plugins", "posix", "threads"],
    "checkpoints": ["api", "formats", "conventions"],
    "data": ["api", "formats", "conventions"],
    "loaders": [],
    "checks": ["api", "loaders", "formats", "conventions", "checkpoints", "data"],
    "steps": ["api", "formats", "conventions", "stores", "checkpoints", "data", "checks"],
    "plugins": ["api", "formats.text", "checks.catalogue", "steps"],
    "dask_executor": ["api"],
    "spec": ["api", "formats.errors", "formats.text", "plugins"],
    "engine": ["api", "formats.errors", "stores", "plugins", "spec", "posix", "threads"],
    "scaffold": ["api", "formats", "conventions", "checkpoints", "data", "checks", "spec"],
    "publishing": ["api", "formats", "conventions", "stores", "spec", "engine"],
    "verify": ["api", "formats", "conventions", "stores", "plugins", "engine", "publishing", "posix", "threads"],
    "diff": ["api", "formats", "conventions", "stores", "checkpoints", "data", "plugins", "spec", "engine"],
    "report": ["api", "formats", "conventions", "stores", "checkpoints", "data", "checks", "spec", "engine", "diff"],
}
MAY_IMPORT["cli"] = [layer for layer in MAY_IMPORT if layer not in ("steps", "loaders", "dask_executor")]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.slow
@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_layer_imports_only_those_below_it(layer):
    allowed = tuple(f"releasebuild.{name}." for name in (layer, "__version__", *MAY_IMPORT[layer]))
    ours = {
        (path.name, name)
        for path in (PACKAGE / layer).rglob("*.py")
        for name in imports(path)
        if name.split(".")[0] == "releasebuild"
    }
    assert ours
    assert [(file, name) for file, name in ours if not f"{name}.".startswith(allowed)] == []


def test_every_package_has_its_place_in_one_order():
    assert sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py")) == sorted(MAY_IMPORT)
    order = {layer: {name.split(".")[0] for name in below} for layer, below in MAY_IMPORT.items()}
    order["plugins"].remove("steps")  # it imports only their list, and loads a step by name as it would a plugin
    assert set(TopologicalSorter(order).static_order()) >= order.keys()


@pytest.mark.slow
def test_stages_of_the_engine_import_only_earlier_ones():
    stages = ["report", "files", "executors", "cache", "lock", "plan", "outputs", "run"]
    assert sorted(path.parent.name for path in PACKAGE.glob("engine/*/__init__.py")) == sorted(stages)
    for position, stage in enumerate(stages):
        for path in (PACKAGE / "engine" / stage).rglob("*.py"):
            used = {name.split(".")[2] for name in imports(path) if name.startswith("releasebuild.engine.")}
            assert used <= set(stages[: position + 1]), path


@pytest.mark.slow
def test_torch_is_never_imported_and_fcntl_in_one_place():
    ours = [path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE / "loaders"]
    users = {(name.split(".")[0], path.name) for path in ours for name in imports(path)}
    assert {pair for pair in users if pair[0] in ("torch", "fcntl")} == {("fcntl", "posix.py")}
    # `loaders` runs in a child process, and the rest knows only how to talk to it.
    from_loaders = {name for path in ours for name in imports(path) if name.startswith("releasebuild.loaders.")}
    assert all(name.startswith("releasebuild.loaders.protocol.") for name in from_loaders)


def test_every_public_name_loads():
    assert all(callable(getattr(releasebuild, name)) for name in releasebuild.__all__)


def test_build_with_nothing_to_do_imports_nothing_slow(project):
    write_all(project, "data/a")
    project.spec('[steps.pack]\nuses = "tar-pack"\ninputs = "data"\noutput = "a.tar.zst"\nlevel = 3')
    project.build()
    script = "import sys; from releasebuild.cli.main import main; assert main([]) == 0; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], cwd=project.root, capture_output=True, text=True, check=True
    )
    slow = {"jsonschema", "numpy", "rich", "zstandard", "zlib_ng", "importlib.metadata", "concurrent.futures"}
    slow |= {"xml.etree", "jinja2", "yaml", "urllib3"}
    assert slow.intersection(loaded.stdout.split()) == set()
