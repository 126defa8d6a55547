"""What release-check finds in a model's card."""

import copy
import json
import random

import pytest
from huggingface_hub import ModelCardData

from releasebuild.conventions.cards import model_index_problem
from support.seed import SEED
from support.tables import CARD

INDEX = [
    {
        "name": "tiny",
        "results": [
            {
                "task": {"type": "text-generation"},
                "dataset": {"type": "gsm8k", "name": "GSM8K", "split": "test"},
                "metrics": [{"type": "accuracy", "value": 0.5}],
                "source": {"name": "Our run", "url": "https://example.org"},
            }
        ],
    }
]


def warnings(project, card, files=()):
    for name, content in {"README.md": card, **dict(files)}.items():
        project.write(f"dist/{name}", content)
    project.spec('ruleset = "0.3"\n[steps.gate]\nuses = "release-check"\ninputs = "dist"')
    return [warning.rpartition(" ")[2] for warning in project.build("-j", "1").warnings]


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        yield from places(inner) if isinstance(inner, dict | list) else ()


def test_a_model_index_is_refused_exactly_when_the_hubs_library_refuses_it():
    rng, verdicts = random.Random(SEED), set()
    for _ in range(500):
        index = copy.deepcopy(INDEX)
        holder, key = rng.choice(list(places(index)))
        if rng.random() < 0.4:
            del holder[key]
        else:
            holder[key] = rng.choice([None, "", "text", 1, [], {}, ["a"], {"a": 1}])
        try:
            parses = ModelCardData(**{"model-index": index}) is not None
        except Exception:
            parses = False
        assert (model_index_problem(index) is None) == parses, index
        verdicts.add(parses)
    assert verdicts == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("- **Funded by:** [More Information Needed]", True),
        ("## Uses\r\n\r\nMore information needed\r\n", True),
        ("## Uses\rMore\xa0information needed  \r", True),
        ("# {{ model_id }}", True),
        ("```jinja\n{{ bos_token }}\n```\nUse `{{ name }}`. <!-- [More Information Needed] -->", False),
        ("title={{BERT}: Pre-training}. More information needed to say more is in the paper.", False),
        ("The accuracy is {{ scores.accuracy }}.", True),
        ('{{ summary | default("", true) }}', True),
        ("~~~\n{{ prompt }}\n~~~", False),
        ("The prompt:\r\n\r\n    Q: {{ question }}\r\n    A: {{ answer }}\r\n", False),
        ("Write ``{{ prompt }}``, <code>{{ prompt }}</code> or <pre>\n{{ prompt }}\n</pre>", False),
    ],
)
def test_placeholders(project, text, found):
    assert (
        warnings(project, CARD.format("widget: [text: 'Hello {{ name }}']\n") + text) == ["[card-placeholders]"] * found
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({"tokenizer_config.json": "{}"}, True),
        ({"tokenizer_config.json": '{"chat_template": null}'}, True),
        ({"tokenizer_config.json": json.dumps({"chat_template": "x"})}, False),
        ({"tokenizer_config.json": "{}", "chat_template.json": json.dumps({"chat_template": "x"})}, False),
        ({"tokenizer.json": "{}"}, True),
        ({"adapter_config.json": "{}"}, False),
    ],
)
def test_a_chat_model_needs_a_template(project, files, found):
    assert warnings(project, CARD.format(""), files) == []
    card = CARD.format("") + "Call `tokenizer.apply_chat_template`."
    assert warnings(project, card, files) == ["[no-chat-template]"] * found
