"""A step or target that uses a name under [matrix] stands for one instance per value."""

import random
import shlex
from xml.etree import ElementTree

import jsonschema
import pytest

from releasebuild.api.errors import InvalidError
from releasebuild.spec.load import load_spec
from support.seed import SEED
from support.toys import lock, replace_in, toy_spec, write_all

FAMILY = """
[matrix]
size = ["s", "l"]
bits = [16, 32]

[vars]
folder = "dist/${bits}-${size}"

[inputs]
run = { root = "runs/${size}" }
built = "@weights"

[steps.quality]
uses = "gate"
inputs = "@run"

[steps.weights]
uses = "shout"
inputs = "@run"
needs = "quality"
output = "${folder}"

[steps.whole]
uses = "gate"
inputs = "@weights"

[steps.list]
uses = "join"
inputs = "@built"
output = "dist/${bits}.list"

[publish.copy]
folder = "${folder}"
to = "s3://models/${size}/${bits}"
"""
WEIGHTS = ["weights:s:16", "weights:s:32", "weights:l:16", "weights:l:32"]


@pytest.fixture(autouse=True)
def _family(project):
    write_all(project, "runs/s/a", "runs/m/a", "runs/l/a")
    toy_spec(project, FAMILY)


def load(project):
    return load_spec(project.root / "release.toml")


def after(project):
    return {name: list(step["after"]) for name, step in project.run("graph", "--json").json["steps"].items()}


def test_instances_wait_for_those_that_agree_with_them(project):
    assert list(after(project).items()) == [
        ("quality:s", []),
        ("quality:l", []),
        *((name, [f"quality:{name[8]}"]) for name in WEIGHTS),
        ("whole", WEIGHTS),
        ("list:16", ["weights:s:16", "weights:l:16"]),
        ("list:32", ["weights:s:32", "weights:l:32"]),
    ]
    project.build()
    assert project.read("dist/32.list") == b"32-l/a=<RUNS/L/A>\n32-s/a=<RUNS/S/A>\n"


@pytest.mark.slow
def test_a_new_value_runs_its_instances_and_what_reads_them(project):
    project.build()
    release = lock(project)["release"]
    replace_in(project, "release.toml", '["s", "l"]', '["m", "l", "s"]')
    assert project.build().ran == ["quality:m", "weights:m:16", "weights:m:32", "whole", "list:16", "list:32"]
    assert lock(project)["release"] == release
    project.check()


@pytest.mark.parametrize(
    ("reference", "meant"),
    [
        ("weights:l:16", ["weights:l:16"]),
        ("weights:l", ["weights:l:32"]),
        ("weights:*:16", ["weights:s:16", "weights:l:16"]),
        ("weights:s:*", ["weights:s:16", "weights:s:32"]),
    ],
)
def test_a_reference_may_pick_values(project, reference, meant):
    replace_in(project, "release.toml", 'built = "@weights"', f'built = "@{reference}"')
    assert after(project)["list:32"] == meant


def test_a_name_is_used_even_if_only_one_value_leads_to_it(project):
    sets = 's = "runs/s"\nl = "runs/l/${bits}"\nrun = "@${size}"'
    replace_in(project, "release.toml", 'run = { root = "runs/${size}" }', sets)
    assert list(after(project))[:4] == ["quality:s:16", "quality:s:32", "quality:l:16", "quality:l:32"]


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        (["weights"], WEIGHTS),
        (["weights:l", "whole", "weights:l:16"], [*WEIGHTS[2:], "whole"]),
        (["*:s:*"], ["quality:s", *WEIGHTS[:2]]),
        (["*:16"], ["weights:s:16", "weights:l:16", "list:16"]),
        (["w*:?:3[0-9]"], ["weights:s:32", "weights:l:32"]),
    ],
)
def test_words_select_instances(project, words, meant):
    assert load(project).select_steps(words) == meant


@pytest.mark.parametrize(
    ("word", "hint"),
    [("weight", "weights"), ("weights:s:1", "weights:s:16"), ("l", "'*:l:*'"), ("weights:16", "'weights:*:16:*'")],
)
def test_a_word_that_selects_nothing_is_an_error(project, word, hint):
    with pytest.raises(InvalidError, match=f"there is no step {word}$") as error:
        load(project).select_steps(["whole", word])
    assert error.value.messages[0].hint == f"did you mean {hint}?"


def test_the_commands_know_instances(project):
    assert list(project.run("graph", "--json", "weights:l:*").json["steps"]) == ["quality:l", *WEIGHTS[2:]]
    assert list(project.build("-n", "list:16").statuses)[2:] == ["weights:s:16", "weights:l:16", "list:16"]
    assert project.build("*:s:*").ran == ["quality:s", *WEIGHTS[:2]]
    statuses = project.check(exit=3).statuses
    assert [name for name in statuses if statuses[name] == "up-to-date"] == ["quality:s", *WEIGHTS[:2]]
    assert project.run("clean", "--json", "*:32").json["removed"] == ["dist/32-s/a"]


def test_targets_have_instances(project):
    spec = load(project)
    assert spec.select_targets(["*:l:*"]) == ["copy:l:16", "copy:l:32"]
    assert spec.targets["copy:l:16"] == ("copy:l:16", "dist/16-l", "s3://models/l/16", None, True, 33, None)


def test_junit_has_a_case_for_each_instance_on_the_steps_line(project):
    project.build("--junit", "junit.xml")
    cases = ElementTree.parse(project.root / "junit.xml").iter("testcase")
    assert [case.get("name") for case in cases if case.get("line") == "18"] == WEIGHTS


def test_an_annotation_names_the_instance_on_the_steps_line(project, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project.root))
    replace_in(project, "release.toml", '"l"]', '"absent"]')
    [annotation] = [line for line in project.build("-k", exit=1).stderr.splitlines() if line.startswith("::")]
    assert annotation.startswith("::error file=release.toml,line=14,title=releasebuild step quality%3Aabsent::")


@pytest.mark.parametrize(("value", "sizes"), [("l", "l"), ("l, s", "sl"), ("xl", "s")])
def test_set_gives_the_command_that_picks_instances(project, value, sizes):
    [error] = project.build("--set", f"size={value}", exit=2).json["errors"]
    command = shlex.split(error["hint"].splitlines()[0].partition(": releasebuild ")[2])
    statuses = project.run(*command, "-n", "--json").statuses
    assert [name for name in statuses if name.startswith("quality")] == [f"quality:{size}" for size in sizes]


def test_a_var_that_is_set_may_use_the_matrix_and_nothing_else(project):
    spec = load_spec(project.root / "release.toml", {"folder": "${folder}/$$/${size}-${bits}"})
    assert spec.steps["weights:l:16"].output == "${folder}/$$/l-16"


def test_each_value_may_have_settings_of_its_own(project):
    project.spec(
        """
        matrix.size = ["s", "l"]
        vars = { run_s = "runs/m", run_l = "runs/l", level_s = 1, level_l = 9, run = "${run_${size}}", list = "false" }
        [steps.pack]
        uses = "tar-pack"
        inputs = "${run}"
        level = "${level_${size}}"
        manifest = "${list}"
        output = "${size}.tar.gz"
        """
    )
    found = [(s.entries[0].path, s.options["level"], s.options["manifest"]) for s in load(project).steps.values()]
    assert found == [("runs/m", 1, False), ("runs/l", 9, False)]
    assert project.build("--set", "level_l=high", exit=2).errors == [
        'release.toml:6: steps.pack.level must be a whole number, not "high"'
    ]
    replace_in(project, "release.toml", '"l"]', '"l", "m", "xl"]')
    assert project.build(exit=2).errors == [
        "release.toml:2: vars.run uses ${run_m}, which is not defined",
        "release.toml:6: steps.pack.level uses ${level_m}, which is not defined",
    ]


def test_the_editors_schema_takes_a_variable_for_a_choice_or_a_number(project):
    validator = jsonschema.Draft202012Validator(project.run("schema").json)
    for value, valid in (("${kind}", True), ("wids", True), ("kind", False)):
        assert validator.is_valid({"steps": {"a": {"uses": "tar-index", "formats": [value]}}}) == valid
    for value, valid in (("${level}", True), (3, True), ("3", False)):
        assert validator.is_valid({"steps": {"a": {"uses": "tar-pack", "level": value}}}) == valid


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "line", "message", "hint"),
    [
        ('"l"]', '"l/x"]', 4, 'matrix.size has "l/x", which cannot be part of a name', "use up to 50"),
        ('"l"]', '"l:x", "l"]', 4, 'matrix.size has "l:x", which cannot be part of a name', "use up to 50"),
        ("32]", '"16"]', 5, "matrix.bits has 16 twice", ""),
        ("[16, 32]", "[]", 5, "matrix.bits must not be empty", ""),
        ("32]", "1.5]", 5, "matrix.bits[1] must be a string or a whole number, not 1.5", "put it in quotes"),
        ("[16, 32]", str(list(range(5001))), 3, "matrix has more combinations than the limit of 10,000", ""),
        ("32]", "{a = 1}]", 5, "matrix.bits[1] must be a string or a whole number", "every combination of plain"),
        ("[vars]", "[vars]\nkind = [1]", 8, "vars.kind must be a string", "a list of values belongs under [matrix]"),
        ("s/${size}/", "s/${matrix.size}/${size}/", 35, "publish.copy.to uses ${matrix.size}", "did you mean size?"),
        ("s/${size}/", "s/${{ size }}/${size}/", 35, "publish.copy.to has a ${", "a variable has one pair of braces"),
        ("steps.whole", 'steps."whole-${size}"', 24, "steps.whole-${size} is not a valid name", "use the variable in"),
        ("steps.whole", 'steps."weights:s"', 24, "steps.weights:s is not a valid name", "use up to 50"),
        ("[vars]", '[vars]\nsize = "s"', 4, "matrix.size is also under [vars]", "rename one"),
        ("[vars]", '[release]\nname = "${folder}"\n[vars]', 8, "release.name cannot use ${bits}", ""),
        ("toy.py", "toy.py${size}", 1, "${size} is under [matrix], so only a step", None),
        ('needs = "quality"', "sufix = 1", 21, "steps.weights.sufix is not an option of shout", "did you mean suffix?"),
        ('needs = "quality"', 'needs = "${size}"', 21, "steps.weights.needs names s, which is not a step", ""),
        (
            '"quality"\n',
            '"quality:x"\n',
            21,
            "steps.weights.needs names quality:x, which is not an instance",
            "its instances are named quality:${size}",
        ),
        (
            'output = "${folder}"',
            'output = "${bits}"',
            22,
            "steps.weights.output is the same for weights:s:16 and weights:l:16",
            "put ${size} in it",
        ),
        (
            'output = "${folder}"',
            'output = "dist/${bits}.list/${size}"',
            22,
            "steps.weights.output collides with dist/16.list",
            "",
        ),
        (
            "${size}/${bits}",
            "${size}",
            35,
            "publish.copy.to is the same for copy:s:16 and copy:s:32",
            "put ${bits} in it",
        ),
        (
            '"join"',
            '"template"\ntemplate = "@weights"',
            30,
            "steps.list.template must name one file, and @weights is 2 instances",
            "pick one, such as @weights:s:16",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_reported_once_on_its_line(project, old, new, line, message, hint):
    replace_in(project, "release.toml", old, new)
    [error] = project.build(exit=2).json["errors"]
    assert error["message"].startswith(f"release.toml:{line}: {message}")
    assert error.get("hint", "").startswith(hint or "")


@pytest.mark.slow
def test_any_value_anywhere_loads_or_is_a_mistake(project):
    rng = random.Random(SEED)
    values = ['""', '"${size}"', '"${p}"', '"${folder}"', '"@weights:"', '"@list:*:*"', '"@${bits}"', '["a:b", 1]']
    values += ["1", "true", "[]", "[[1]]", "{}", '{root="${p}/${bits}"}', '"\\u0000"', '"~"', '"quality:${bits}"']
    values += ['"${${size}}"', '"${${p}}"', '"${${"']
    keys = ["size", "name", "tag", "needs", "exclude", '"a:b"', "steps.x", "p"]
    outcomes = set()
    for _ in range(100):
        lines = f'{FAMILY}\n[paths]\np = "/mnt"'.splitlines()
        for index in rng.sample(range(len(lines)), rng.randint(1, 2)):
            key = lines[index].partition(" =")[0].strip("[]") or rng.choice(keys)
            lines[index] = f"{key} = {rng.choice(values)}"
        toy_spec(project, "\n".join(lines))
        try:
            steps = load(project).steps
        except InvalidError:
            outcomes.add("mistake")
        else:
            outcomes.add("loads")
            assert {name for s in steps.values() for name in (*s.needs, *(e.step for e in s.entries))} <= {None, *steps}
    assert outcomes == {"loads", "mistake"}
