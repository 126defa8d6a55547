"""`data-check` beside `table-stats`, on conversations, and on ten times as many."""

from conversations import write_conversations
from measure import in_turns, ours
from report import Remark

ROWS = 300_000
STEPS = {
    "table-stats": {"uses": "table-stats", "inputs": "rows", "output": "out"},
    "data-check": {"uses": "data-check", "inputs": "rows", "ignore": ["repeated-rows"]},
}


def data_check(folder, rounds, sizes=(ROWS, 10 * ROWS)):
    seconds = []
    for rows in sizes:
        write_conversations(folder / "rows", rows)
        taken = {}
        for name, step in STEPS.items():
            build = ours(folder, {"rows": step})
            [taken[name]] = in_turns([build], rounds if rows == sizes[0] else 1)
            yield Remark(f"{name} on {rows:,} conversations: {taken[name]:.1f} s in {build.peak_memory():.0f} MiB")
        ratio = taken["data-check"] / taken["table-stats"]
        yield Remark(f"data-check takes {ratio:.1f} times as long, of at most 3", holds=ratio <= 3)
        seconds.append(taken["data-check"])
    growth, more = seconds[-1] / seconds[0], sizes[-1] // sizes[0]
    yield Remark(f"{more} times the rows take {growth:.1f} times as long", holds=growth <= 1.3 * more)
