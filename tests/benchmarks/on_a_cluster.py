"""What many small tasks cost on a real cluster of two workers on loopback."""

import os
from contextlib import closing

import psutil
from jobs import STATS, SUMS, race
from measure import ours
from report import Remark

import data
from support.cluster import Cluster

SHARDS = 10_000


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def driver_cpu_seconds(build):
    before = sum(os.times()[2:4])
    build.run()
    return sum(os.times()[2:4]) - before


def cluster(folder, rounds):
    (folder / "dask").mkdir()
    data.write_shards(folder / "shards", shards=SHARDS, samples=2 * SHARDS, image_size=200)
    steps = {"stats": {**STATS, "output": "out/stats.json"}, "sums": {**SUMS, "inputs": ["shards", "@stats"]}}
    leaves = "out", "SHA256SUMS"
    with closing(Cluster(folder / "dask", workers=2)) as dask:
        local, remote = (ours(folder, steps, "--executor", name, leaves=leaves) for name in ("local", dask.address))
        others = [psutil.Process(pid) for pid in (dask.scheduler.pid, *dask.workers)]
        title = f"Statistics of {SHARDS:,} tiny shards on Dask, against the local executor"
        yield race(title, remote, local, min(rounds, 3), last=False, must=1 / 1.5, aim=1 / 1.1)
        before, tasks = list(map(cpu_seconds, others)), -sum(dask.tasks_run().values())
        driver = driver_cpu_seconds(remote)
        scheduler, *workers = (cpu_seconds(process) - start for process, start in zip(others, before, strict=True))
        tasks += sum(dask.tasks_run().values())
    yield Remark(
        f"CPU for {tasks:,} tasks: the driver {driver:.1f} s, the scheduler {scheduler:.1f} s, "
        f"the workers {sum(workers):.1f} s"
    )
