import json

import pytest

from releasebuild.conventions import chat_templates
from releasebuild.conventions.chat_templates import Chat, find_chat_templates, render_chats
from releasebuild.formats.errors import FormatError, LimitError

CHAT = Chat([{"role": "user", "content": "é<"}], add_generation_prompt=True)


def found(files):
    data = {
        name: (text if isinstance(text, str) else json.dumps({"chat_template": text})) for name, text in files.items()
    }
    return [(each.name, each.text) for each in find_chat_templates(data, lambda name: data[name].encode())]


def test_templates_are_found_where_transformers_looks():
    listed = {"tokenizer_config.json": [{"name": "rag", "template": "r"}, {"name": "default", "template": "d"}]}
    own = {"chat_template.jinja": "j", "additional_chat_templates/tool_use.jinja": "t"}
    assert found(listed) == [("default", "d"), ("rag", "r")]
    assert found(listed | own) == [("default", "j"), ("tool_use", "t")]
    assert found({"chat_template.json": '{"chat_template": "p"}', "tokenizer_config.json": None}) == [("default", "p")]
    assert found({"tokenizer_config.json": "{", "other/chat_template.jinja": "j"}) == []


def test_a_template_has_the_functions_and_tags_of_transformers():
    template = """\
{% for message in messages %}
    {% generation %}{{ message.content | tojson }}{% endgeneration %}
    {% break %}
{% endfor %}
{{ eos_token }}{{ strftime_now("%Y") }}{{ tools }}\
{% if not add_generation_prompt %}{{ raise_exception("no") }}{% endif %}"""
    rendered = render_chats(template, [CHAT, Chat([])], {"eos_token": "</s>"})
    assert rendered == [('"é<"</s>2025None', None), ("", "no")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ 'a'.ljust(messages | length * 2000000) }}", "more than 1,000,000 characters"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
    ],
)
def test_a_template_that_fails_gives_its_reason(template, expected):
    assert expected in render_chats(template, [CHAT], {})[0].error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("template", "expected"), [("a\n{% if %}", "line 2"), ("{{ 1 | nope }}", "nope"), ("\udce9", "UTF-8")]
)
def test_a_template_that_does_not_parse(template, expected):
    with pytest.raises(FormatError, match=expected):
        render_chats(template, [], {})


@pytest.mark.slow
def test_an_endless_template_is_stopped(monkeypatch):
    monkeypatch.setattr(chat_templates, "MAX_SECONDS", 1)
    with pytest.raises(LimitError, match="more than 1 second"):
        render_chats("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", [CHAT], {})
