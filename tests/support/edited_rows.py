"""Two releases of a dataset, of which the second has a seeded edit in some of its shards."""

import json

from support.tables import parquet, tar

SHARDS = 4


def write_two_releases(project, rng, kind):
    """Writes `old` and `new`. Returns the `rows` that a diff by id must give for train, and the edited shards."""
    old = [{f"s{shard}r{row}": f"text {rng.random()}" for row in range(20)} for shard in range(SHARDS)]
    new, expected = [dict(rows) for rows in old], {"added": [], "removed": [], "changed": []}
    first, second = edited = rng.sample(range(SHARDS), 2)
    for shard in edited:
        gone, changed = rng.sample(sorted(old[shard]), 2)
        del new[shard][gone]
        new[shard] |= {changed: "edited", f"new{shard}": f"fresh {shard}"}
        for change, key in zip(expected, (f"new{shard}", gone, changed), strict=True):
            expected[change].append(key)
    moved = min(old[first].keys() - {*expected["removed"], *expected["changed"]})
    new[second][moved] = new[first].pop(moved)
    for folder, shards in (("old", old), ("new", new)):
        for number, rows in enumerate(shards):
            project.write(f"{folder}/{shard_name(number, kind)}", _file(rows, kind))
        project.write(f"{folder}/data/test-00000-of-00001.{kind}", _file({"t": "the same"}, kind))
    return {change: sorted(keys) for change, keys in expected.items()}, [shard_name(n, kind) for n in edited]


def shard_name(number, kind):
    return f"data/train-{number:05}-of-{SHARDS:05}.{kind}"


def _file(rows, kind):
    if kind == "parquet":
        return parquet({"id": list(rows), "text": list(rows.values())})
    return tar({f"{key}.json": json.dumps({"id": key, "text": text}).encode() for key, text in rows.items()})
