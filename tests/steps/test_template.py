import hashlib
import json
import random

import numpy as np
import pytest
from huggingface_hub import DatasetCard, ModelCard
from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from safetensors.numpy import save

from support.seed import SEED

AWKWARD = [
    'it\'s "quoted": yes # no',
    "a | b \\| c",
    "two\nlines\n---\nlicense: other",
    "<script>alert(1)</script> &amp; <b>",
    "{{ 7 * 7 }} {% raw %}",
    "*bold* _x_ [link](u) `code` ![i](u)",
    "null",
    "1e-05",
    "smile \U0001f600 é \U0001f469\u200d\U0001f52c",
    *("1. one", "2)", "- item", "+", "---", "===", "-0.5", "1.5", "# title", "> quote", "~~~", "[a]: b"),
]


def build(project, template, options="", *, output="out.txt", exit=0):
    project.write("t.jinja", template)
    project.spec(f'[steps.card]\nuses = "template"\ntemplate = "t.jinja"\noutput = "{output}"\n{options}\n')
    return project.build("-j", "1", exit=exit)


def render(project, template, value, output):
    project.write("d.json", json.dumps(value))
    build(project, template, 'data = { d = "d.json" }', output=output)
    return project.read(output).decode()


def test_it_sees_values_data_and_files(project):
    project.write("m/a.bin", "x" * 1500)
    project.write("a.JSON", '{"accuracy": 0.5}')
    project.write("b.toml", "day = 2024-01-31")
    project.write("c.yml", "- one")
    build(
        project,
        "{{ version }} {{ values['top-1'] }} {{ a.accuracy }} {{ b.day | tojson }} {{ data.c[0] }}\n"
        "{% for f in files %}{{ f.name }} {{ f.size | size }} {{ f.sha256 }}{% endfor %}\n",
        'inputs = "m"\nvalues = { version = "1.0", top-1 = 7 }\ndata = { a = "a.JSON", b = "b.toml", c = "c.yml" }',
    )
    digest = hashlib.sha256(b"x" * 1500).hexdigest()
    assert project.read("out.txt").decode() == f'1.0 7 0.5 "2024-01-31" one\nm/a.bin 1.5 kB {digest}\n'


def test_checkpoints_are_described_from_their_headers(project):
    names = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    project.write(f"m/{names[0]}", save({"a": np.ones(3, "float32")}))
    project.write(f"m/{names[1]}", save({"b": np.ones((2, 5), "float16")}))
    project.write("m/model.safetensors.index.json", json.dumps({"weight_map": dict(zip("ab", names, strict=True))}))
    build(
        project, "{% for c in checkpoints %}{{ c.name }} {{ c.parameters }} {{ c.dtypes }}{% endfor %}", 'inputs = "m"'
    )
    assert project.read("out.txt") == b"m/model.safetensors.index.json 13 ['F16', 'F32']"


def test_it_runs_after_what_writes_its_data_and_again_when_that_or_the_template_changes(project):
    project.write("eval.json", "1")
    options = 'data = { n = "dist/eval.json" }\n[steps.copy]\nuses = "copy"\ninputs = "eval.json"\noutput = "dist/"'
    assert build(project, "{{ n }}", options).ran == ["copy", "card"]
    assert project.build().ran == []
    project.write("eval.json", "22")
    assert project.build().ran == ["copy", "card"]
    assert build(project, "{{ n }}!", options).ran == ["card"]
    assert project.read("out.txt") == b"22!"


@pytest.mark.parametrize(("suffix", "exit"), [("json", 0), ("csv", 1)])
def test_data_may_be_a_step_or_a_path_of_the_machine(project, suffix, exit):
    project.write(f"eval.{suffix}", "7")
    options = f"""
        data = {{ a = "@copy", b = "${{scores}}" }}
        [steps.copy]
        uses = "copy"
        inputs = "eval.{suffix}"
        output = "dist/"
        [paths]
        scores = "eval.{suffix}"
    """
    run = build(project, "{{ a + b }}", options, exit=exit)
    assert run.errors == ["dist/eval.csv: cannot be read as data"] if exit else project.read("out.txt") == b"14"


@pytest.mark.parametrize("card", [ModelCard, DatasetCard])
def test_values_read_back_unchanged_from_front_matter(project, card):
    rng = random.Random(SEED)
    alphabet = [*map(chr, range(0xA1)), *"\u2028\u2029\ufeff\uffff\U0001f600", "1e+5", "\\\\"]
    noise = ["".join(rng.choices(alphabet, k=12)) for _ in range(200)]
    value = [*AWKWARD, *noise, 1e-05, -1e22, 1.5e-7, 10, True, None, {"b": 1, "a": [2]}]
    render(project, "---\none: {{ d[2] | tojson }}\nall: {{ d | tojson }}\n---\n# Title\n", value, "README.md")
    assert card.load(project.root / "README.md").data.to_dict() == {"one": value[2], "all": value}


def test_values_stay_text_in_a_table(project):
    template = "| A | B |\n|---|---|\n{% for v in d -%}\n| {{ v | markdown }} | end |\n{% endfor %}"
    tokens = MarkdownIt("commonmark").enable("table").parse(render(project, template, AWKWARD, "README.md"))
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    assert cells[2:] == [[("text", cell)] for value in AWKWARD for cell in (value.replace("\n", " "), "end")]


def test_values_stay_text_at_the_start_of_a_line(project):
    text = render(project, "{% for v in d %}Name:\n{{ v | markdown }}\n\n{% endfor %}", AWKWARD, "README.md")
    paragraphs = [f"<p>Name:\n{escapeHtml(value.replace(chr(10), ' '))}</p>\n" for value in AWKWARD]
    assert MarkdownIt("commonmark").render(text) == "".join(paragraphs)


@pytest.mark.parametrize(
    ("output", "text"),
    [("a.HTML", "&lt;b&gt; &amp; &#34;1 &lt; 2&#34;"), ("a.md", '&lt;b> & "1 < 2"'), ("a.txt", '<b> & "1 < 2"')],
)
def test_html_in_a_value_is_escaped_as_the_output_needs(project, output, text):
    template = "{% macro m(v) %}<i>{{ v }}</i>{% endmacro %}{{ m(d) }} {{ d | safe }}"
    assert render(project, template, '<b> & "1 < 2"', output) == f'<i>{text}</i> <b> & "1 < 2"'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{{ versoin }}", "'versoin' is undefined"),
        ("{{ nope | tojson }}", "'nope' is undefined"),
        ("{{ nope | markdown }}", "'nope' is undefined"),
        ("{{ nope | size }}", "'nope' is undefined"),
        ("{{ values.nope }}", "the key 'nope' is not defined: the table has version"),
        ("{{ version | size }}", "size needs a number of bytes, not '1'"),
        ("{{ values.items | markdown }}", 'write ["items"]'),
        ("{% if %}", "Expected an expression"),
        ("{{ version | nope }}", "No filter named 'nope'"),
        ("{{ 1 // (files | length) }}", "by zero"),
        ("{{ version.__class__ }}", "unsafe"),
        ("{% include 'other' %}", "cannot read other"),
        ("{{ values.items }}", 'write ["items"]'),
        ("{{ files | map('upper') }}", "add | join"),
        ("{{ 'Files: ' ~ files | map('upper') }}", "add | join"),
        ("{{ '%s' % [files | reverse] }}", "add | join"),
        ("{{ '{}'.format(values.items) | upper }}", 'write ["items"]'),
        ("{{ [values] | map(attribute='items') | join }}", 'write ["items"]'),
        ("{{ 'a' ~ joiner() }}{{ 'a' ~ range }}", "a function cannot be printed"),
        ("{{ cycler(1, 2) }}", "add .next()"),
        ("{{ (version ~ 'e999') | float | tojson }}", "Out of range float"),
    ],
)
def test_a_mistake_is_an_error_with_its_line_and_keeps_the_earlier_output(project, line, cause):
    build(project, "earlier")
    [error] = build(project, f"one\ntwo\n{line}\nfour", 'values = { version = "1" }', exit=1).errors
    assert error.startswith("t.jinja:3: ")
    assert cause in error
    assert project.read("out.txt") == b"earlier"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("d.json", "{\n,", "is not valid JSON"),
        ("d.toml", "a =", "is not valid TOML"),
        ("d.yaml", "a: 1\na: 2", "is not valid YAML: the key a is repeated at line 2"),
        ("d.yaml", "a: 2024-13-01", "is not valid YAML: month"),
        ("d.yaml", "!!python/name:os.getcwd", "is not valid YAML"),
        ("d.json", b'"\xe9"', "is not UTF-8"),
    ],
)
def test_bad_data_is_named(project, name, content, cause):
    project.write(name, content)
    [error] = build(project, "", f'data = {{ d = "{name}" }}', exit=1).errors
    assert error.startswith(f"{name}: {cause}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_give_the_same_bytes(project, encoding):
    project.write("d.toml", 'a = "é"\r\n'.encode(encoding))
    build(project, "---\r\n{{ d.a }}\r\n".encode(encoding), 'data = { d = "d.toml" }')
    assert project.read("out.txt").decode() == "---\né\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("values = { files = 1 }", "cannot have the name files"),
        ('values = { a = 1 }\ndata = { a = "a.json" }', "which values has too"),
        ('data = { a = "a.csv" }', "cannot read a.csv"),
    ],
)
def test_a_clash_of_names_or_an_unknown_format_is_a_mistake_in_the_spec(project, options, cause):
    [error] = build(project, "", options, exit=2).errors
    assert cause in error


def test_an_undefined_name_in_a_list_is_an_error(project):
    assert "t.jinja:2: 'nope' is undefined" in build(project, "tags:\n{{ ['a', nope] }}", exit=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [("d.json", '{"a": {"f1": NaN}}'), ("d.toml", "a.f1 = nan"), ("d.yaml", "a: &a {f1: .nan, a: *a}")],
)
def test_a_score_that_is_nan_is_undefined(project, name, text):
    project.write(name, text)
    data = f'data = {{ d = "{name}" }}'
    for use in (
        "d.a.f1",
        '"%.1f" | format(100 * d.a.f1)',
        '"%.1f" % d.a.f1',
        "d.a.f1 | round(2)",
        '"{:.1f}".format(d.a.f1)',
    ):
        assert build(project, "\n{{ " + use + " }}", data, exit=1).errors == [f"t.jinja:2: f1 is NaN in {name}"], use
    build(project, '{{ d.a.f1 | default("n/a") }}', data)
    assert project.read("out.txt") == b"n/a"


def test_a_difference_of_keys_keeps_the_order_of_the_table(project):
    scores = dict.fromkeys(["wer", "acc", "loss", "rouge", "f1", "bleu", "ter", "chrf"], 1)
    template = "{{ (d.keys() - ['loss'] - ['f1']) | join(' ') }}; {{ (d | map('lower') - {'acc': 1}.keys()) | first }}"
    assert render(project, template + "; {{ 3 - 1 }}", scores, "out.txt") == "wer acc rouge bleu ter chrf; wer; 2"


def test_a_set_in_yaml_is_sorted(project):
    project.write("d.yaml", "tags: !!set {e, d, c, b, a, f}")
    build(project, "{{ d.tags | join }}", 'data = { d = "d.yaml" }')
    assert project.read("out.txt") == b"abcdef"
