"""The examples of the rules that run a real loader."""

import pytest

from support.rule_examples import examples, run_example


@pytest.mark.parametrize("broken", [True, False], ids=["broken", "sound"])
@pytest.mark.parametrize(("gate", "rule"), examples(peers=True))
def test_example(project, gate, rule, broken):
    run_example(project, examples(peers=True)[gate, rule], gate, rule, broken=broken)
