"""Live bars on a terminal, and plain lines elsewhere."""

import os
import pty
import select
from contextlib import suppress

import pytest

from support.toys import toy_spec

SLOW = """
import os, time
import releasebuild as rb

class Slow(rb.Step):
    name = "slow"

    def run(self, ctx):
        ctx.progress(total=10**9)
        while not os.path.exists(ctx.root / "go"):
            ctx.progress(1000)
            time.sleep(0.01)

@rb.hookimpl
def releasebuild_steps():
    return [Slow]
"""


def read_until(terminal, text):
    shown = b""
    with suppress(OSError):  # Linux's end of file, on a terminal
        while text not in shown and select.select([terminal], [], [], 60)[0] and (more := os.read(terminal, 4096)):
            shown += more
    return shown


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_bytes_and_rate(project):
    project.write("slow.py", SLOW)
    project.spec('plugins = "slow.py"\n[steps.crawl]\nuses = "slow"\ninputs = "slow.py"')
    terminal, far_end = pty.openpty()
    with project.spawn(stderr=far_end, env={**os.environ, "TERM": "xterm", "COLUMNS": "120"}) as build:
        os.close(far_end)
        shown = read_until(terminal, b"B/s")
        project.write("go", "")
        rest = read_until(terminal, b"1 built")
    os.close(terminal)
    assert build.returncode == 0
    assert all(part in shown for part in (b"crawl: running", b"/1.0 GB", b"B/s"))
    assert b"crawl: passed" in rest
    assert b"\x1b[?25h" in rest  # the cursor is back


def test_a_pipe_gets_plain_lines_and_quiet_only_the_warnings(project):
    project.write("a", "WARN")
    toy_spec(project, '[steps.one]\nuses = "join"\ninputs = "a"\noutput = "out"')
    run = project.run()
    first, warning, verdict, tally = run.stderr.splitlines()
    assert (run.stdout, first, tally) == ("", "one: building (never built)", "1 built")
    assert verdict.startswith("one: built in ")
    assert project.run("-q").stderr.splitlines() == [warning] == ["warning: one: a: is doubtful"]
