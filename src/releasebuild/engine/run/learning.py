"""`ctx.learn`: what a step found out about its files, kept in the lock so that it need not read them again."""

import hashlib
import json
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from releasebuild.api.errors import Message
from releasebuild.api.files import InputFile
from releasebuild.engine.lock.fingerprint import Fingerprint
from releasebuild.engine.lock.record import Learnt
from releasebuild.engine.report.failures import MisuseError
from releasebuild.engine.run.invocation import Invocation
from releasebuild.engine.run.task import BaseTask, encode_item

Read = Callable[[list[Any]], Iterable[Any]]
Encoded = tuple[str, Sequence[InputFile]]


class Learner:
    """An entry is a list: the value, and then each warning that came with it.

    A failed check needs no place there. It fails the step, and a failed step adds nothing to the lock.
    """

    def __init__(self, call: Invocation) -> None:
        self._call, self._stamps = call, call.inputs.stamps
        self._used: list[tuple[str, Encoded, list[Any]]] = []

    def learn(self, ctx: BaseTask, topic: str, items: Sequence[Any], read: Read) -> list[Any]:
        encoded = [encode_item(item, self._stamps, "ctx.learn") for item in items]
        entries = self._recall(topic, encoded)
        ctx.warnings += (Message(text, file, hint=hint) for each in entries.values() for text, file, hint in each[1:])
        if new := [index for index in range(len(items)) if index not in entries]:
            found = self._read(ctx, [items[index] for index in new], [encoded[index][1] for index in new], read)
            entries.update(zip(new, found, strict=True))
        self._used += ((topic, item, entries[index]) for index, item in enumerate(encoded))
        return list(json.loads(json.dumps([entries[index][0] for index in range(len(items))])))

    def to_lock(self, fingerprint: Fingerprint) -> Learnt:
        """What this run used. Sources that the lock holds by folder are left out, as no step can run without them."""
        listed = {file.path for file in fingerprint.files} if self._used else ()
        learnt: dict[str, dict[str, list[Any]]] = {}
        for topic, item, entry in self._used:
            if all(file.spelled in listed for file in item[1]):
                learnt.setdefault(topic, {})[self._key(topic, item)] = entry
        return learnt

    def _recall(self, topic: str, items: Sequence[Encoded]) -> dict[int, list[Any]]:
        """By position. Where nothing is known, nothing is hashed here: the reading can do that on its way."""
        call = self._call
        records = call.state.ownership.records_for(call.step)
        known = ChainMap(*(record.learnt[topic] for record in records if topic in record.learnt))
        wanted = [i for i, item in enumerate(items) if known and (not call.afresh or any(f.absent for f in item[1]))]
        call.state.digests.start(call.stamps_of(file for i in wanted for file in items[i][1]), call.report.hashing)
        return {index: known[key] for index in wanted if (key := self._key(topic, items[index])) in known}

    def _key(self, topic: str, item: Encoded) -> str:
        digest, code = self._call.digest, self._call.step.all_code
        files = [(f.name, f.spelled, f.executable, digest(f.spelled, self._stamps[f.spelled])) for f in item[1]]
        return hashlib.sha256(json.dumps([code, topic, item[0], files]).encode()).hexdigest()[:32]

    def _read(self, ctx: BaseTask, items: list[Any], files: list[Sequence[InputFile]], read: Read) -> list[list[Any]]:
        start = len(ctx.warnings)
        entries = [[value] for value in _as_json(list(read(list(items))), len(items))]
        warnings = {(each.message, each.file, each.hint) for each in ctx.warnings[start:]}
        holders = [(path, index) for index, own in enumerate(files) for path in {file.spelled for file in own}]
        counts = Counter(path for path, _ in holders)
        owners: dict[str | None, int] = {path: index for path, index in holders if counts[path] == 1}
        if len(items) > 1 and not ctx.failures and any(file not in owners for _, file, _ in warnings):
            # A warning must go and come with its item. Only reading them one by one shows which that is.
            del ctx.warnings[start:]
            return [self._read(ctx, [item], [own], read)[0] for item, own in zip(items, files, strict=True)]
        for warning in sorted(warnings, key=json.dumps):
            entries[owners.get(warning[1], 0)].append(list(warning))
        return entries


def _as_json(values: list[Any], count: int) -> list[Any]:
    if len(values) != count:
        raise MisuseError(f"gives ctx.learn {len(values)} values for {count} items", hint="yield one for each item")
    try:
        return list(json.loads(json.dumps(values)))
    except (TypeError, ValueError) as error:
        raise MisuseError(f"gives ctx.learn a value that is not JSON: {error}") from None
