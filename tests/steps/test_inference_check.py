"""What holds without the libraries. The tests with them are in `tests/peers/test_inference_check.py`."""

import pytest

SPEC = '[steps.gate]\nuses = "inference-check"\ninputs = "model"\n'


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ("{", "is not valid JSON"),
        ("[]", "has no list of ids under input_ids"),
        ('{"input_ids": [1.5], "last_logits": [1]}', "has no list of ids under input_ids"),
        ('{"input_ids": [1], "last_logits": [NaN]}', "has no list of finite numbers under last_logits"),
        ('\ufeff{"input_ids": [[1], [2]],\r\n"last_logits": [0.5]}', "one list in last_logits for each list"),
    ],
)
def test_a_bad_record_is_named(project, record, words):
    project.write("model/config.json", "{}")
    project.write("expected.json", record)
    project.spec(f'{SPEC}expected = "expected.json"')
    [error] = project.build(exit=1).errors
    assert error.startswith("expected.json: ")
    assert words in error


def test_reference_and_expected_exclude_each_other(project):
    project.spec(f'{SPEC}expected = "expected.json"\nreference = "run"')
    assert "cannot be set together with reference" in project.build(exit=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a.gguf"], "inputs must hold one model, not 0"),
        (["a/config.json", "b/config.json"], "inputs must hold one model, not 2"),
        (["adapter_config.json"], "holds an adapter, which cannot run alone"),
    ],
)
def test_it_does_not_pass_what_it_cannot_run(project, names, words):
    for name in names:
        project.write(f"model/{name}", "{}")
    project.spec(f'{SPEC}ignore = ["different-logits", "different-tokens"]')
    [error] = project.build(exit=1).errors
    assert words in error
