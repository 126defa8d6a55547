"""What a task costs the driver and the scheduler, on a real cluster of two workers on loopback."""

import time
from contextlib import closing, suppress

import psutil
from jobs import STATS, SUMS
from measure import MIB, ours
from report import Remark

import data
from support.cluster import Cluster

SHARDS = 10_000


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def watch(build):
    """The driver's seconds, its CPU seconds, and its peak memory in MiB."""
    began, process = build.start()
    driver, cpu, peak = psutil.Process(process.pid), 0, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            cpu, peak = cpu_seconds(driver), max(peak, driver.memory_info().rss)
        time.sleep(0.05)
    build.require_success(process.returncode)
    return time.perf_counter() - began, cpu, peak / MIB


def cluster(folder, rounds):
    (folder / "dask").mkdir()
    data.write_shards(folder / "shards", shards=SHARDS, samples=2 * SHARDS, image_size=200)
    steps = {"stats": {**STATS, "output": "out/stats.json"}, "sums": {**SUMS, "inputs": ["shards", "@stats"]}}
    leaves = "out", "SHA256SUMS"
    seconds, cpu, memory = watch(ours(folder, steps, leaves=leaves))
    yield Remark(
        f"{SHARDS:,} shards, locally: {seconds:.1f} s; the driver uses {cpu:.1f} s of CPU and {memory:.0f} MiB"
    )
    with closing(Cluster(folder / "dask", workers=2)) as dask:
        others = [psutil.Process(pid) for pid in (dask.scheduler.pid, *dask.workers)]
        before = list(map(cpu_seconds, others))
        seconds, cpu, memory = watch(ours(folder, steps, "--executor", dask.address, leaves=leaves))
        scheduler, *workers = (cpu_seconds(process) - start for process, start in zip(others, before, strict=True))
        tasks = sum(dask.tasks_run().values())
    yield Remark(f"on the cluster: {seconds:.1f} s; the driver uses {cpu:.1f} s of CPU and {memory:.0f} MiB")
    costs = {"driver": cpu, "scheduler": scheduler, "workers": sum(workers)}
    each = ", ".join(f"{name} {1000 * cost / tasks:.1f} ms" for name, cost in costs.items())
    yield Remark(f"CPU for each of {tasks:,} tasks: {each}")
