"""Files from elsewhere: the source of a pinned step, and the absent inputs that a step reads."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from releasebuild.api.errors import Message, ReleaseError, StepError
from releasebuild.api.files import InputFile
from releasebuild.api.pins import PinnedStep, Remote
from releasebuild.api.sizes import format_size
from releasebuild.api.wording import counted, listing
from releasebuild.engine.files.hashing import hash_file
from releasebuild.engine.files.stamps import Stamp, backdate
from releasebuild.engine.lock.record import Leftover, Pin, Record
from releasebuild.engine.outputs.absent_input import AbsentInput
from releasebuild.engine.outputs.commit import move_file
from releasebuild.engine.outputs.staging import Staging, make_scratch
from releasebuild.engine.plan.absent import WITH_THE_FILES
from releasebuild.engine.plan.state import State
from releasebuild.engine.report.events import Meter, StepReporter
from releasebuild.engine.report.failures import MisuseError, UnavailableError, explain
from releasebuild.engine.report.results import messages_of
from releasebuild.spec.model import StepSpec
from releasebuild.threads import POLL_SECONDS, Pool

if TYPE_CHECKING:
    from releasebuild.api.store import Store


_AT_ONCE = 8


class StepRemote(Remote):
    def __init__(self, step: StepSpec, state: State, meter: Meter, *, running: bool = False) -> None:
        self._step, self._state, self._meter, self._running = step, state, meter, running
        self.options, self.root, self.jobs = step.local_options, Path(state.spec.file.root), state.workers.jobs
        self.saved = None if running and step.name in state.flags.update else state.ownership.pin(step)
        self.pin = copy.deepcopy(self.saved.value) if self.saved else None

    def save_pin(self, pin: object) -> None:
        step = self._step
        if not (self._running and isinstance(step.step, PinnedStep)):
            raise MisuseError("saves a pin, which only the `run` of an rb.PinnedStep may do")
        text = json.dumps(pin)
        self.pin, self.saved = json.loads(text), Pin(step.step.origin, json.loads(text))
        record = self._state.ownership.record(step.name) or Record("failed", step.output, ())
        if record.pin != self.saved:  # until the step has succeeded, its files are not those of the pin
            self._state.recorder.put(step.name, record.unfinished("failed", pin=self.saved), now=True)

    @property
    def scratch(self) -> Path:
        return Path(make_scratch(self._step, self._state))

    def progress(self, advance: int = 0, *, total: int | None = None) -> None:
        if total is not None and self._running:
            self._meter.total = total
        self._meter.advance(advance)

    def open_store(self, url: str) -> AbstractContextManager[Store]:
        from releasebuild.stores import open_store

        spec = self._state.spec
        return open_store(url if "://" in url else spec.file.locate(url), lambda: spec.local_plugins)


class Fetcher:
    """Brings an absent input to its place: from a release under `--from`, or by the pinned step that wrote it."""

    def __init__(self, state: State, releases: Sequence[str], vars: Mapping[str, str] | None) -> None:
        from releasebuild.spec.published import published_places
        from releasebuild.stores.published import PublishedFiles

        self._state, places = state, published_places(state.spec, releases, vars)
        self._published = PublishedFiles(places, state.spec.local_plugins) if releases else None
        self._turns: dict[str, threading.Lock] = {}
        self._scratch: set[str] = set()
        self.lacking: set[str] = set()
        """The steps that asked for a file in vain."""

    def fetch(self, files: Iterable[InputFile], report: StepReporter) -> None:
        wanted = list({file.spelled: file for file in files if isinstance(file, AbsentInput) and file.absent}.values())
        report.fetching.extend(sum(file.size for file in wanted))
        try:
            with Pool(_AT_ONCE) as pool:
                found = list(pool.map(lambda file: self._fetch(file, report), wanted))
            if lacking := [file.spelled for file, is_here in zip(wanted, found, strict=True) if not is_here]:
                raise self._unavailable(lacking)
        except (ReleaseError, OSError) as error:
            self.lacking.add(report.step)
            raise UnavailableError(*messages_of(error)) from None

    def close(self) -> None:
        if self._published is not None:
            self._published.close()
        for scratch in self._scratch:
            for folder, _, _ in os.walk(scratch, topdown=False):
                with contextlib.suppress(OSError):  # it holds a partial file, from which the next build carries on
                    os.rmdir(folder)

    def _fetch(self, file: AbsentInput, report: StepReporter) -> bool:
        turn = self._turns.setdefault(file.sha256, threading.Lock())
        while not turn.acquire(timeout=POLL_SECONDS):
            report.fetching.advance()
        try:
            if not file.absent:
                return True
            if os.path.islink(file.place):
                raise StepError("is a dangling link, and the step reads it", file=file, hint="get what it leads to")
            if (location := self._from_release(file, report) or self._from_pin(file, report)) is not None:
                self._put_in_place(location, file)
                report.note(f"fetched {file.spelled} ({format_size(file.size)})", detail=file.size < 16_000_000)
            return location is not None
        finally:
            turn.release()

    def _from_release(self, file: AbsentInput, report: StepReporter) -> str | None:
        location, name = os.path.join(self._state.spec.file.fetched, file.sha256), os.path.basename(file.place)
        is_there = self._published and self._published.fetch(file.sha256, location, report.fetching.advance, name=name)
        return location if is_there else None

    def _from_pin(self, file: AbsentInput, report: StepReporter) -> str | None:
        if file.sha256 not in self._pinned:
            return None
        step, name = self._pinned[file.sha256]
        remote, staging = StepRemote(step, self._state, report.fetching), Staging.of(step, self._state.spec.file)
        assert isinstance(step.step, PinnedStep)
        assert staging is not None
        self._scratch.add(staging.scratch)
        try:
            location = os.fspath(step.step.restore(remote, name, file.sha256))
        except Exception as error:
            raise ReleaseError(*explain(error, step.step.name, step.code, self._state.spec.file)) from None
        if hash_file(location, lambda _: report.fetching.advance()) != file.sha256:
            os.unlink(location)
            hint = f"to take what the source has now: releasebuild build --update {step.name}"
            raise StepError(f"has other bytes at {step.step.origin} than the lock pins", file=file, hint=hint)
        return location

    @cached_property
    def _pinned(self) -> Mapping[str, tuple[StepSpec, str]]:
        """By digest, the pinned step that wrote a file, and the file's name there."""
        return {
            file.sha256: (step, file.path.removeprefix(f"{step.output}/"))
            for step in self._state.spec.steps.values()
            if self._state.ownership.pin(step) is not None
            for file in self._state.ownership.current_files(step)
        }

    def _put_in_place(self, location: str, file: AbsentInput) -> None:
        ownership, mode = self._state.ownership, os.stat(location).st_mode
        os.chmod(location, mode | (mode & 0o444) >> 2 if file.executable else mode & ~0o111)
        backdate(location, Stamp.of(os.stat(location)))
        if (claim := ownership.claims.get(ownership.places.key(file.spelled))) is None:
            ownership.written.note_fetched_source(file.spelled, file.sha256)
        else:
            ownership.written.note([Leftover(claim.path, file.size, file.sha256, claim.step, claim.output)])
        try:
            os.makedirs(os.path.dirname(file.place), exist_ok=True)
            move_file(location, file.place)
        except OSError as error:
            name = re.match(r"\$\{(.+?)\}", file.spelled)
            hint = f"choose a folder on this machine with --set {name[1]}=FOLDER" if name else None
            raise StepError(f"cannot be written to {file.place}: {error.strerror}", file=file, hint=hint) from None
        self._state.digests.remember({file.spelled: Stamp.of(os.stat(file.place))}, {file.spelled: file.sha256})

    def _unavailable(self, paths: Sequence[str]) -> ReleaseError:
        message = "is absent, and the step reads it"
        if len(paths) > 1:
            message += f". It also lacks {counted(len(paths) - 1, 'more file')}: {listing(paths[1:])}"
        hints = ["get it from a published release with --from VERSION or --from URL", f"or {WITH_THE_FILES}"]
        if self._published is not None:
            hints[0] = "no release under --from has a file with its digest: name another release"
        if self._state.recorder.file.was_old:
            hint = "this lock is too old to hold what the steps learnt: first run releasebuild -B where the files are"
            hints.append(hint)
        problems = self._published.problems if self._published else ()
        return ReleaseError(Message(message, paths[0], hint="\n".join(hints)), *problems)
