"""The step API as a plugin's author meets it, mistakes included."""

import hashlib
import json
import os
import textwrap

import pytest

from releasebuild.plugins import code as plugin_code
from support.toys import items_ran, lock, replace_in, write_all

HOOK = "\n@rb.hookimpl\ndef releasebuild_steps():\n    return [Mine]\n"


def source(run="pass", produces=None, top="", more="", name="mine"):
    body = textwrap.indent(textwrap.dedent(run), " " * 8)
    head = f"import os\nimport releasebuild as rb\n{textwrap.dedent(top)}\nclass Mine(rb.Step):\n    name = {name!r}\n"
    return f"{head}    produces = {produces!r}\n    {more}\n    def run(self, ctx):\n{body}\n{HOOK}"


def plugin(project, run="pass", produces=None, options="", **parts):
    write_all(project, "data/a", "data/b")
    project.write("mine.py", source(run, produces, **parts))
    output = 'output = "dist/out"' if produces else ""
    project.spec(f'plugins = ["mine.py"]\n[steps.it]\nuses = "mine"\ninputs = "data"\n{output}\n{options}')


def test_options_arrive_complete(project):
    schema = {
        "properties": {
            "labels": {"type": "string", "format": "file"},
            "limit": {"format": "size", "default": "2KiB"},
            "globs": {"type": "array", "items": {"type": "string", "format": "pattern"}},
            "deep": {"type": "object", "default": {}, "properties": {"n": {"default": 3}}},
            "day": {"type": "string"},
            "absent": {"type": "string"},
        }
    }
    run = "ctx.output.write_json({**ctx.options, 'labels': ctx.options['labels'].open().read().decode()})"
    typed = 'labels = "l[1].txt"\nglobs = "${v}*"\nday = 2020-01-02\n[vars]\nv = "a?"'
    plugin(project, run, "file", typed, more=f"options = {schema}")
    project.write("l[1].txt", "one")
    project.build()
    expected = {"labels": "one", "limit": 2048, "globs": ["a[?]*"], "deep": {"n": 3}, "day": "2020-01-02"}
    assert json.loads(project.read("dist/out")) == expected
    project.write("l[1].txt", "two")
    assert project.build().reasons("it") == ["input l[1].txt changed"]
    (project.root / "l[1].txt").unlink()
    assert project.build(exit=1).errors == ["l[1].txt: no such file or folder"]


FILE = {"type": "string", "format": "file"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schema", "typed", "taken"),
    [
        ({"$ref": "#/$defs/file"}, '"t.txt"', ""),
        ({"allOf": [{"$ref": "#/$defs/file"}, {"minLength": 1}]}, '"t.txt"', ""),
        ({"anyOf": [{"type": "null"}, FILE]}, '"t.txt"', ""),
        ({"oneOf": [{"type": "string"}, {"type": "array", "items": {"$ref": "#/$defs/file"}}]}, '["t.txt"]', "[0]"),
        ({"prefixItems": [{"type": "string"}, FILE]}, '["text", "t.txt"]', "[1]"),
        ({"patternProperties": {"^in_": FILE}}, '{ in_a = "t.txt", b = "text" }', "['in_a']"),
        (
            {"properties": {"a": {}}, "if": {"required": ["b"]}, "then": {"properties": {"a": FILE}}},
            '{ a = "t.txt", b = 1 }',
            "['a']",
        ),
    ],
)
def test_file_option_is_tracked_however_its_schema_is_composed(project, schema, typed, taken):
    options = {"$defs": {"file": FILE}, "properties": {"t": schema}}
    run = f"ctx.output.copy(ctx.options['t']{taken})"
    plugin(project, run, "file", f"t = {typed}", more=f"options = {options}")
    for content in (b"old", b"new"):
        project.write("t.txt", content)
        project.build()
        assert project.read("dist/out") == content


@pytest.mark.parametrize(("typed", "value"), [("auto", "auto"), ("2kB", 2000)])
def test_option_follows_the_branch_that_its_value_takes(project, typed, value):
    options = {"properties": {"t": {"anyOf": [{"format": "size"}, {"const": "auto"}]}}}
    plugin(project, "ctx.output.write_json(ctx.options['t'])", "file", f't = "{typed}"', more=f"options = {options}")
    project.build()
    assert json.loads(project.read("dist/out")) == value


def test_plugin_keeps_its_name_from_a_younger_built_in(project):
    plugin(project, "ctx.info('mine')", name="template")
    replace_in(project, "release.toml", '"mine"', '"template"')
    assert project.build().json["steps"]["it"]["notes"] == ["mine"]
    assert project.run("steps", "--json").json["steps"]["template"]["origin"] == "mine.py"


def test_files_by_writer_and_by_path(project):
    run = """
        with ctx.output.open("sub/run.sh", executable=True) as out:
            out.write(b"abc")
        assert out.path.read_bytes() == b"abc" and not ctx.output.destination.joinpath("sub").exists()
        ctx.output.path("by/path").write_text(f"{out.size} {out.sha256} {ctx.digest(ctx.inputs[0])}")
        (ctx.output.path() / "link").symlink_to(ctx.inputs[0].path)
        ctx.output.open("unclosed").write(b"late")
    """
    plugin(project, run, "folder")
    project.build()
    digests = [hashlib.sha256(data).hexdigest() for data in (b"abc", b"data/a")]
    assert project.read("dist/out/by/path").decode().split() == ["3", *digests]
    assert os.access(project.root / "dist/out/sub/run.sh", os.X_OK)
    assert not (project.root / "dist/out/link").is_symlink()
    assert (project.read("dist/out/link"), project.read("dist/out/unclosed")) == (b"data/a", b"late")
    for output in lock(project)["steps"]["it"]["outputs"]:
        assert output["sha256"] == hashlib.sha256(project.read(output["path"])).hexdigest()


@pytest.mark.slow
def test_map_is_ordered_remembered_and_in_other_processes(project):
    top = "def work(task, item):\n    return (item['n'], task.digest(item['files'][0])[:4], os.getpid())"
    run = "ctx.output.write_json(list(ctx.map(work, ({'n': n, 'files': [ctx.inputs[n % 2]]} for n in range(30)))))"
    plugin(project, run, "file", top=top)
    project.build("-j2")
    results = json.loads(project.read("dist/out"))
    digests = [hashlib.sha256(data).hexdigest()[:4] for data in (b"data/a", b"data/b")]
    assert [result[:2] for result in results] == [[n, digests[n % 2]] for n in range(30)]
    assert os.getpid() not in {pid for *_, pid in results}
    project.write("data/b", "data/B")
    assert items_ran(project.build(), "it") == 15


@pytest.mark.slow
def test_map_whose_results_nobody_reads_still_runs(project):
    plugin(project, "ctx.map(work, ctx.inputs)", top="def work(task, file):\n    task.check(False, 'no', file=file)")
    assert project.build(exit=1).errors == ["data/a: no", "data/b: no"]


def test_stream_is_ordered_and_bounded(project):
    run = """
        taken = []
        for index, value in enumerate(ctx.stream(lambda n: -n, (taken.append(n) or n for n in range(200)))):
            ctx.check(value == -index and len(taken) <= index + 4, "out of order, or too far ahead")
        ctx.info(f"saw {index + 1}")
    """
    plugin(project, run)
    assert project.build("-j2").json["steps"]["it"]["notes"] == ["saw 200"]


def test_independent_steps_run_side_by_side(project):
    plugin(project, "MEETING.wait()", top="import threading\nMEETING = threading.Barrier(2, timeout=30)")
    project.write("release.toml", project.read("release.toml") + b'\n[steps.two]\nuses = "mine"\ninputs = "data"')
    assert project.build("-j2").ran == ["it", "two"]


@pytest.mark.slow
def test_what_a_plugin_prints_stays_out_of_the_json(project):
    top = "def work(task, n):\n    print('noise')"
    plugin(project, "print('noise'); os.system('echo noise'); list(ctx.map(work, [1, 2]))", top=top)
    stdout, stderr = project.spawn("--json", "-j2").communicate()
    assert (json.loads(stdout)["status"], stderr.count("noise")) == ("ok", 4)


@pytest.mark.slow
def test_package_plugin_with_relative_imports(project):
    plugin(project)
    project.write(
        "pack/__init__.py",
        source("ctx.output.write_json(list(ctx.map(work, [1, 2])))", "file", "from .inner import work"),
    )
    project.spec('plugins = "pack"\n[steps.it]\nuses = "mine"\ninputs = "data"\noutput = "out"')
    for factor in (2, 3):
        project.write("pack/inner.py", f"def work(task, n):\n    return n * {factor}\n")
        project.build("-j2")
        assert json.loads(project.read("out")) == [factor, 2 * factor]
    assert project.files("pack") == ["__init__.py", "inner.py"]


def test_an_edit_behind_a_link_in_a_package_reruns_it(project):
    plugin(project)
    project.write("pack/__init__.py", source("ctx.output.write_json(N)", "file", "from .common.n import N"))
    project.spec('plugins = "pack"\n[steps.it]\nuses = "mine"\ninputs = "data"\noutput = "out"')
    for name, target in (("common", "../common"), ("loop", "."), ("up", "..")):
        (project.root / "pack" / name).symlink_to(target)
    for number in (1, 2):
        project.write("common/n.py", f"N = {number}")
        project.build()
        assert json.loads(project.read("out")) == number
    assert project.build().ran == []


@pytest.mark.parametrize(
    ("parts", "cause", "fix"),
    [
        ({"top": "import no_such_module"}, "cannot be imported: ModuleNotFoundError", "install no_such_module"),
        ({"top": "def ("}, "cannot be imported: SyntaxError", "fix the plugin"),
        ({"top": "raise SystemExit(0)"}, "cannot be imported: SystemExit", "fix the plugin"),
        ({"top": "import asyncio; raise asyncio.CancelledError"}, "cannot be imported: Cancelled", "fix the plugin"),
        ({"more": "options = {'properties': {'a': {'type': 'text'}}}"}, "schema is not valid", "JSON Schema"),
        ({"more": "options = {'a': {'type': 'string'}}"}, "has no `properties`", "JSON Schema"),
        ({"more": "options = {'properties': {'a': {'type': str}}}"}, "schema is not JSON", "JSON Schema"),
        ({"more": "options = {'properties': {'needs': {}}}"}, "an option needs", "rename the option"),
        ({"run": "yield ctx.check(False, 'bad')"}, "would do nothing when called", "without `yield`"),
        ({"more": "name = None"}, "with no name", "name = "),
        ({"more": "produces = 'dir'"}, "produces 'dir'", '"folder"'),
        ({"more": "def configure(self, setup): 1 / 0"}, "fails in configure: ZeroDivisionError", "fix the plugin"),
        ({"top": "@rb.hookimpl\ndef releasebuild_step(): pass"}, "unknown hook", "the hooks are"),
        ({"name": "copy"}, "copy is taken by more than one plugin", "another `name`"),
    ],
)
def test_mistake_at_load_names_the_plugin_and_the_fix(project, parts, cause, fix):
    plugin(project, **parts)
    [error] = project.build(exit=2).json["errors"]
    assert "mine.py" in error["message"]
    assert cause in error["message"]
    assert fix in error["hint"]


def test_plugin_with_no_hook_or_no_file(project):
    plugin(project)
    project.write("mine.py", source().removesuffix(HOOK))
    assert project.build(exit=2).errors == ["release.toml:1: plugin mine.py implements no hook"]
    (project.root / "mine.py").unlink()
    assert project.build(exit=2).errors == ["release.toml:1: plugin mine.py is not there"]


def test_a_warning_may_be_made_of_any_values(project):
    plugin(project, "ctx.warn(KeyError(1), hint=3)")
    assert project.build().json["steps"]["it"]["warnings"] == [{"message": "1", "hint": "3"}]


WORK = "def work(task, n):\n    return [object, 1 / n][n > 0]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "produces", "cause", "fix"),
    [
        ("{}['key']", None, "raised KeyError", "rb.StepError"),
        ("raise SystemExit(0)", None, "raised SystemExit", "rb.StepError"),
        ("list(ctx.map(work, [1, 0]))", None, "raised ZeroDivisionError", "rb.StepError"),
        ("ctx.output.open('../escape')", "folder", "leaves its folder", "relative name"),
        ("ctx.output.path(str(ctx.root / 'escape'))", "folder", "leaves its folder", "relative name"),
        ("ctx.output.open()", "folder", "a file with no name", "pass one"),
        ("ctx.output.open('a')", "file", "produces one file", "leave the name out"),
        ("ctx.output.open()", None, "produces nothing", "set `produces`"),
        ("ctx.output.open('a'); ctx.output.path('a').touch()", "folder", "writes dist/out/a twice", "once"),
        ("ctx.output.open('a'); ctx.output.open('a/b')", "folder", "as a file and as a folder", "rename"),
        ("pass", "file", "wrote no output", "ctx.output"),
        ("ctx.output.path()", "folder", "wrote no output", "ctx.output"),
        ("ctx.map(lambda task, n: n, [1])", None, "<lambda>, which another process cannot", "module level"),
        ("ctx.map(work, [b'bytes'])", None, "an item that is not JSON", "numbers, strings"),
        ("list(ctx.map(work, [-1]))", None, "from work that is not JSON", "numbers, strings"),
    ],
)
def test_mistake_while_running_names_the_plugin_and_the_fix(project, run, produces, cause, fix):
    plugin(project, run, produces, top=WORK)
    [error] = project.build(exit=1).json["steps"]["it"]["errors"]
    assert error["message"].startswith("the step mine of the plugin mine.py ")
    assert cause in error["message"]
    assert fix in error["hint"]
    assert ("mine.py" in error.get("traceback", "")) == cause.startswith("raised")
    assert not (project.root / "dist").exists()


@pytest.mark.parametrize(
    ("top", "reruns"),
    [
        ("def use(): rb.read_weights", True),
        ("import releasebuild as tool\ndef use(): tool.read_weights", True),
        ("def use():\n    from releasebuild import (\n        Step,\n        read_weights as read,\n    )", True),
        ("from releasebuild import *\ndef use(): read_weights", True),
        ("def use(): rb.read_samples", False),
        ("from releasebuild import Step\ndef read_weights(self): self.read_weights", False),
    ],
)
def test_fix_to_a_reader_reruns_the_plugins_that_use_it(project, monkeypatch, top, reruns):
    plugin(project, top=top)
    project.build()
    monkeypatch.setitem(plugin_code.READERS, "read_weights", plugin_code.READERS["read_weights"] + 1)
    assert project.build().ran == ["it"] * reruns


def test_plugin_that_uses_no_reader_is_known_by_its_bytes_alone(project):
    plugin(project, top="def read_weights(): pass")
    project.build()
    content = project.read("mine.py")
    digest = hashlib.sha256(b"\0%d\0%s" % (len(content), content)).hexdigest()
    assert lock(project)["steps"]["it"]["code"] == f"sha256:{digest}"


@pytest.fixture
def install(project, tmp_path, monkeypatch):
    """Lays out a distribution as pip would, where the command's own process finds it."""
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    project.write("data/a", "")
    project.spec('[steps.it]\nuses = "mine"\ninputs = "data"')

    def install(distribution, code, entry="mine"):
        (info := site / f"{distribution}-1.0.dist-info").mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[releasebuild]\n{entry} = {distribution}\n")
        (site / f"{distribution}.py").write_text(code)

    return install


def outcome(project):
    process = project.spawn()
    stderr = process.communicate()[1]
    return process.returncode, stderr


@pytest.mark.slow
def test_installed_plugin_is_imported_only_when_used_and_known_by_its_code(project, install):
    install("good", source())
    install("broken", "1 / 0", entry="unused")
    assert "it: passed" in outcome(project)[1]
    install("good", source("assert ctx"))
    assert "code of the plugin mine changed" in outcome(project)[1]


def test_installed_plugin_keeps_its_name_from_a_younger_built_in(project, install):
    install("older", source(name="template"), "template")
    project.spec('[steps.it]\nuses = "template"\ninputs = "data"')
    assert "it: passed" in outcome(project)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("second", "uses", "cause"),
    [
        (("rival", source()), "mine", "taken by more than one plugin"),
        (("rival", source(name="copy"), "copy"), "copy", "taken by more than one plugin: built-in, rival 1.0"),
        (("rival", "import gone", "other"), "other", "plugin rival 1.0 cannot be imported"),
        (("rival", source(), "other"), "other", "name each entry point after its step"),
    ],
)
def test_installed_plugin_at_fault_is_named(project, install, second, uses, cause):
    install("good", source())
    install(*second)
    project.spec(f'[steps.it]\nuses = "{uses}"\ninputs = "data"')
    code, stderr = outcome(project)
    assert (code, cause in stderr, "rival" in stderr) == (2, True, True), stderr
