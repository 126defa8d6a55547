"""Every rule explains itself, can fail, and can pass."""

import pytest

from releasebuild.checks.catalogue import built_in_rules
from releasebuild.cli.catalogue import description_of
from support.rule_examples import examples, run_example


def test_each_rule_has_a_description_and_an_example():
    rules = [(gate, rule.name) for rule in built_in_rules() for gate in rule.gates()]
    assert sorted(rules) == sorted([*examples(peers=False), *examples(peers=True)])
    assert [rule.name for rule in built_in_rules() if not description_of(rule).endswith(".")] == []


@pytest.mark.slow
@pytest.mark.parametrize("broken", [True, False], ids=["broken", "sound"])
@pytest.mark.parametrize(("gate", "rule"), examples(peers=False))
def test_example(project, one_job, gate, rule, broken):
    run_example(project, examples(peers=False)[gate, rule], gate, rule, broken=broken)
