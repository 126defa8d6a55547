import pytest

from support.toys import TOY_STEPS, write_all

PLUGIN = """
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import releasebuild as rb

class Counting(ThreadPoolExecutor):
    slots = 1
    futures, most = [], 0

    def submit(self, function, *arguments):
        self.futures.append(super().submit(function, *arguments))
        self.most = max(self.most, sum(not future.done() for future in self.futures))
        return self.futures[-1]

    def shutdown(self, wait):
        Path(__file__).with_name("counts").write_text(f"{len(self.futures)} {self.most}")

@rb.hookimpl
def releasebuild_executor(name):
    return Counting(1) if name == "counting" else None
"""


@pytest.mark.slow
@pytest.mark.parametrize(("items", "calls"), [(60, range(60, 61)), (400, range(2, 400))])
def test_a_plugins_executor_gets_only_a_few_calls_at_once_and_many_items_in_batches(project, items, calls):
    write_all(project, *(f"data/{number}" for number in range(items)))
    project.write("toy.py", TOY_STEPS.read_bytes())
    project.write("counting.py", PLUGIN)
    project.spec('plugins = ["toy.py", "counting.py"]\n[steps.loud]\nuses = "shout"\ninputs = "data"\noutput = "out"')
    project.build("--executor", "counting")
    submitted, most_at_once = map(int, project.read("counts").split())
    assert submitted in calls
    assert len(project.files("out")) == items
    assert most_at_once <= 34
