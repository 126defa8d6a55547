"""Time and memory at ten times the files, tensors, samples and shards."""

import shutil
from dataclasses import replace

from jobs import STATS, SUMS, WEIGHTS
from measure import in_turns, ours
from report import Remark
from safetensors.torch import save_file

import data


def files(folder, count):
    data.write_files(folder / "data", count)
    return ours(folder, {"sums": {**SUMS, "inputs": "data"}}, leaves=["SHA256SUMS"])


def files_with_nothing_to_do(folder, count):
    build = files(folder, count)
    build.run()
    return replace(build, leaves=())


def tensors(folder, count):
    (folder / "source").mkdir()
    save_file(data.weights(count * 4096, count), folder / "source/model.safetensors")
    return ours(folder, {"weights": {"uses": "safetensors-reshard", **WEIGHTS, "max_shard_size": "10MB"}})


def samples(folder, count):
    data.write_shards(folder / "shards", shards=20, samples=count, image_size=200)
    return ours(folder, {"stats": {**STATS, "output": "out/stats.json"}})


def shards(folder, count):
    data.write_shards(folder / "shards", shards=count, samples=2 * count, image_size=200)
    return ours(folder, {"stats": {**STATS, "output": "out/stats.json"}})


def growth(folder, rounds):
    sizes = {files: 10_000, files_with_nothing_to_do: 10_000, tensors: 5_000, samples: 40_000, shards: 1_000}
    for prepare, count in sizes.items():
        found = []
        for scale in (1, 10):
            (folder / "case").mkdir()
            build = prepare(folder / "case", count * scale)
            found += [*in_turns([build], min(rounds, 3)), build.peak_memory()]
            shutil.rmtree(folder / "case")
        time, memory, large_time, large_memory = found
        yield Remark(
            f"{count:,} to {count * 10:,} {prepare.__name__.replace('_', ' ')}: "
            f"{time:.2f} to {large_time:.2f} s ({large_time / time:.1f}x), "
            f"{memory:.0f} to {large_memory:.0f} MiB ({large_memory / memory:.1f}x)",
            holds=large_time <= 10 * time and large_memory <= 10 * memory,
        )


def steps(folder, count):
    data.write_files(folder / "data", count)
    paths = (path.relative_to(folder).as_posix() for path in sorted(folder.glob("data/**/*")) if path.is_file())
    packs = {f"s{n}": {"uses": "tar-pack", "inputs": path, "output": f"out/{n}.tar"} for n, path in enumerate(paths)}
    return ours(folder, packs)


def steps_with_nothing_to_do(folder, count):
    build = steps(folder, count)
    build.run()
    return replace(build, leaves=())


def entries_checked_without_the_files(folder, count):
    data.write_files(folder / "data", count)
    paths = [path.relative_to(folder).as_posix() for path in folder.glob("data/**/*") if path.is_file()]
    build = ours(folder, {"pack": {"uses": "tar-pack", "inputs": paths, "output": "out/all.tar"}})
    build.run()
    shutil.rmtree(folder / "data")
    return replace(build, arguments=(*build.arguments, "check", "--allow-missing"), leaves=())


def tenfold(folder, rounds, prepare, count):
    cases = [folder / f"{prepare.__name__}-{scale}" for scale in (1, 10)]
    for case in cases:
        case.mkdir()
    small, large = in_turns([prepare(cases[0], count), prepare(cases[1], 10 * count)], min(rounds, 3))
    title = f"{count:,} to {count * 10:,} {prepare.__name__.replace('_', ' ')}"
    return Remark(f"{title}: {small:.2f} to {large:.2f} s ({large / small:.1f}x); at most 12x", large <= 12 * small)


def many_steps(folder, rounds):
    yield tenfold(folder, rounds, steps, 200)
    yield tenfold(folder, rounds, steps_with_nothing_to_do, 200)


def many_entries(folder, rounds):
    yield tenfold(folder, rounds, entries_checked_without_the_files, 400)
