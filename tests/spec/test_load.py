"""Specs as people write them, and their mistakes."""

import contextlib
import cProfile
import pstats
import random

import pytest

from releasebuild.api.errors import InvalidError
from releasebuild.spec import entries
from releasebuild.spec.load import load_spec
from support.seed import SEED
from support.toys import lock, toy_spec, write_all

GOOD = """
[release]
name = "toy"
version = "1.0"

[vars]
folder = "data"
file = "${folder}/a"

[inputs]
set = { root = "${folder}", include = ["a"], optional = "b" }

[steps.it]
uses = "join"
inputs = ["${file}", "@set"]
header = "$${name} ${name}-${version} $5"
output = "dist/out"
"""


@pytest.fixture(autouse=True)
def _good(project):
    write_all(project, "data/a", "other/a")
    toy_spec(project, GOOD)


def edited(project, *pairs):
    text = GOOD
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    toy_spec(project, text)
    run = project.build(exit=2)
    assert run.json["status"] == "invalid"
    assert not (project.root / "dist").exists()
    return [(error.get("line"), error["message"].split(": ", 1)[1], error.get("hint")) for error in run.json["errors"]]


def test_variables(project):
    project.build()
    assert project.read("dist/out") == b"${name} toy-1.0 $5a=data/a\n"


def test_set_overrides_and_its_value_is_only_text(project):
    project.build("--set", "folder=other", "--set", "name=${version}=$$")
    assert project.read("dist/out") == b"${name} ${version}=$$-1.0 $5a=other/a\n"
    assert lock(project)["release"]["vars"] == {"file": "other/a", "folder": "other"}


def test_set_of_an_unknown_variable(project):
    assert "did you mean folder?" in project.build("--set", "fodler=x", exit=2).stderr


TO_THE_TOP = "move it to the top of the spec, above the first table"
NAME_IT = "give each one a table with a name: [publish.NAME]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "line", "message", "hint"),
    [
        ("header =", "heder =", 17, "steps.it.heder is not an option of join", "did you mean header?"),
        ("header =", "need =", 17, "steps.it.need is not an option of join", "did you mean needs?"),
        ('"join"', '"Joins"', 15, "steps.it.uses names Joins, which no plugin supplies", "did you mean join?"),
        ('uses = "join"', "", 14, "steps.it.uses is required", None),
        ('output = "dist/out"', "", 14, "steps.it.output is required: join writes a file", None),
        (
            '"dist/out"',
            '"dist/"',
            18,
            "steps.it.output names a folder, but join writes one file",
            "add the file's name",
        ),
        ('"dist/out"', '"release.lock"', 18, "steps.it.output is release.lock, which belongs", "choose another path"),
        ('"dist/out"', '"data/a"', 18, "steps.it.output is data/a, one of the step's own", "sources are never written"),
        ("@set", "@sett", 16, "steps.it.inputs names @sett, which is neither", "did you mean @set?"),
        ("${file}", "${fil}", 16, "steps.it.inputs uses ${fil}, which is not defined", "did you mean file?"),
        ("${file}", "${file", 16, "steps.it.inputs has a ${ that is never closed", "write $$ for a dollar"),
        ('"data"', '"${file}"', 8, "vars.folder refers to itself: file -> folder -> file", None),
        ('"1.0"', "1.0", 5, "release.version must be a string, not 1.0", "put it in quotes"),
        ("optional =", "optinal =", 12, "inputs.set.optinal is not a known key", "did you mean optional?"),
        ('["a"]', '["../a"]', 12, "inputs.set has an entry, ../a, that leaves its root", None),
        ("header", "timeout", 17, "steps.it.timeout is reserved", "remove it"),
        ("header = ", "needs = 'itt'\n#", 17, "steps.it.needs names itt, which is not a step", "did you mean it?"),
        ("header = ", "header = 5\n#", 17, "steps.it.header must be a string, not 5", "put it in quotes"),
        (
            "[steps.it]",
            '[steps."a/b"]',
            14,
            "steps.a/b is not a valid name",
            "use up to 50 letters, digits, _, - and .",
        ),
        ("header = ", "plugins = 'p.py'\n#", 17, "steps.it.plugins is not an option", TO_THE_TOP),
        ("[release]", "version = '1'\n[release]", 3, "version is not a known key", "put it under [release]"),
        ("[release]", "[publish]\nto = 'x'\n[release]", 4, "publish.to must be a table", NAME_IT),
        ('"dist/out"', '"dist/out', 18, "not valid TOML", None),
    ],
)
def test_mistake_has_line_key_and_suggestion(project, old, new, line, message, hint):
    [found] = edited(project, (old, new))
    assert (found[0], found[1][: len(message)], found[2]) == (line, message, hint)


def test_all_mistakes_are_reported_together(project):
    found = edited(project, ("name =", "nmae ="), ("${name}", ""), ("header", "heder"), ("@set", "@sat"), ('"b"', "1"))
    assert [line for line, _, _ in found] == [4, 12, 16, 17]


def test_misspelt_section(project):
    assert (14, "step is not a known key", "did you mean steps?") in edited(project, ("[steps.", "[step."))


def test_lines_are_right_after_multiline_values_and_with_dotted_keys(project):
    project.spec(
        """
        steps.it.description = '''
        [steps.other]
        level = "it's # not a key"
        '''
        steps.it.inputs = [  # ]
            "a=[",
        ]
        "steps" . 'it'.uses = "tar-pack"
        steps.it.output = "a.tar"
        steps.it.levle = 1
        """
    )
    assert project.build(exit=2).errors == ["release.toml:10: steps.it.levle is not an option of tar-pack"]


def test_inputs_and_steps_share_a_namespace(project):
    assert any("has the name of an input" in message for _, message, _ in edited(project, ("steps.it", "steps.set")))


def test_two_steps_declare_one_file(project):
    second = '"dist/out"\n[steps.two]\nuses = "join"\ninputs = "data"\noutput = "./dist/out"'
    [(_, message, _)] = edited(project, ('"dist/out"', second))
    assert message == "steps.two.output collides with dist/out, the file that the step it writes"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "steps is required"),
        (b'a = "caf\xe9"', "is not UTF-8 text (line 1)"),
        (b'a = "C:\\users"', "single quotes"),
        (b"version = 1.2.0", "text needs quotes"),
        (b"a = 1\rb = 2", "with LF or CRLF"),
        ("a =\xa01".encode(), "U+00A0 NO-BREAK SPACE"),
        (b"a = " + b"[" * 5000 + b"]" * 5000, "limit of 50 levels"),
        (b"[" + b".".join([b"a"] * 99) + b"]", "limit of 50 levels"),
        (b"#" * 10_000_001, "limit of 10,000,000 bytes"),
        (b"[vars]\nv0='x'\n" + b"".join(b"v%d='${v%d}${v%d}'\n" % (n + 1, n, n) for n in range(40)), "100,000 char"),
    ],
    ids=[
        "empty",
        "latin-1",
        "backslash",
        "unquoted",
        "cr",
        "nbsp",
        "deep list",
        "deep table",
        "huge",
        "doubling variables",
    ],
)
def test_unusable_spec(project, content, cause):
    project.write("release.toml", content)
    assert cause in project.build(exit=2).stderr


def test_sets_that_double_their_entries_meet_a_limit(project, monkeypatch):
    monkeypatch.setattr(entries, "MAX_BORROWED", 1000)
    levels = [f'{k}{n + 1} = {{ include = ["@i{n}", "@j{n}"], exclude = "{k}{n}" }}' for n in range(30) for k in "ij"]
    project.spec(
        "\n".join(['steps.a = { uses = "model-check", inputs = "@i30" }', '[inputs]\ni0 = "f"\nj0 = "f"', *levels])
    )
    assert "inputs.i11.include takes more entries from sets than the limit of 1,000" in project.build(exit=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("needs", "most"), [("s0", 5.5), ("misspelt", 8)])
def test_loading_is_linear_in_steps(project, needs, most):
    def calls(count):
        step = '[steps.s{0}]\nuses = "tar-pack"\ninputs = "s/{0}"\nneeds = "{1}"\noutput = "dist/{0}.tar"\n'
        spec = project.spec("".join(step.format(number, needs) for number in range(count)))
        with cProfile.Profile() as profile, contextlib.suppress(InvalidError):
            load_spec(spec)
        return pstats.Stats(profile).total_calls

    calls(1)  # for the imports
    assert calls(300) < most * calls(60)


def test_defaults_are_those_of_an_option_left_out(project):
    spec = project.spec('[steps.it]\nuses = "safetensors-reshard"\ninputs = "data"\noutput = "out"')
    left_out = load_spec(spec).steps["it"]
    spec.write_text(f"{spec.read_text()}\nmax_shard_size = 7")
    given = load_spec(spec).steps["it"]
    assert given.defaults == left_out.options != given.options
    assert type(given.defaults["max_shard_size"]) is int


def test_toml_1_1_is_read(project):
    spec = project.spec(
        '[steps]\na = {\n  uses = "model-check",\n  inputs = "\\x61",\n}\nb.uses = "command"\nb.run = "true"'
    )
    assert [(step.line, len(step.entries)) for step in load_spec(spec).steps.values()] == [(2, 1), (6, 0)]


def test_missing_spec_points_to_init(project):
    assert (
        "other.toml: no such spec\n  write one with `releasebuild init`"
        in project.build("-f", "other.toml", exit=2).stderr
    )


def test_spec_elsewhere_has_its_own_root_and_lock(project):
    project.write("other/nightly.toml", '[steps.s]\nuses = "sha256sums"\ninputs = "."\noutput = "SUMS"')
    project.build("-f", "other/nightly.toml")
    assert project.read("other/SUMS").endswith(b"  a\n")
    assert (project.root / "other/nightly.lock").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_spec_is_the_same_spec(project, encoding):
    toy_spec(project, GOOD.replace('"$${name} ${name}-${version} $5"', '"""two\nlines"""'))
    project.build()
    project.write("release.toml", project.read("release.toml").decode().replace("\n", "\r\n").encode(encoding))
    assert project.build().ran == []


@pytest.mark.slow
def test_any_value_anywhere_gives_a_verdict(project):
    rng = random.Random(SEED)
    values = [
        '""',
        '"@"',
        '"@it"',
        '"${"',
        '"/dev/null"',
        '"\\u0000"',
        "1",
        "nan",
        "true",
        "[]",
        "[[1]]",
        "{}",
        "{a=[]}",
    ]
    values += ["2020-01-01", '["", 1]', '"[z-a]"', '"."', "{root=1}", '{root=""}', "[{}]"]
    for _ in range(200):
        lines = GOOD.splitlines()
        for index in rng.sample(range(len(lines)), 2):
            key = lines[index].partition(" =")[0].strip("[]") or rng.choice(["exclude", "needs", "hidden", "plugins"])
            lines[index] = f"{key} = {rng.choice(values)}"
        toy_spec(project, "\n".join(lines))
        run = project.build("-n", exit=None)
        assert run.exit_code in (0, 1, 2)
        assert "Traceback" not in run.stderr
