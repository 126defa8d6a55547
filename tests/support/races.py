"""Publishers that take turns request by request, in an order that a seed decides, and are killed at random."""

import threading

import releasebuild as rb
from releasebuild.testing import Project
from support.releases import build, is_whole_or_unlisted

RELEASES = [
    {"a": b"0", "b": b"0", "c": b"0"},
    {"a": b"1", "b": b"0", "d": b"1"},
    {"a": b"2", "b": b"2", "c": b"0"},
    {"a": b"0", "b": b"3", "c": b"3", "d": b"1"},
]
"""They share some files, as a publisher that keeps a file is the easiest to deceive."""


class Killed(BaseException):
    pass


class Publisher(threading.Thread):
    def __init__(self, project, release, replace):
        super().__init__(daemon=True)
        self.project, self.release, self.replace = project, release, replace
        self.status, self.is_killed = None, False
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)

    def run(self):
        try:
            self.status = rb.publish(self.project.root / "release.toml", replace=self.replace, jobs=1).status
        except Killed:
            self.status = "killed"
        finally:
            self.status = self.status or "crashed"
            self._paused.release()

    def pause(self):
        """Called before each of its requests."""
        if not self.is_killed:
            self._paused.release()
            self._go.acquire()
        if self.is_killed:
            raise Killed

    def step(self):
        self._go.release() if self.ident else self.start()
        assert self._paused.acquire(timeout=60)


class Race:
    """`methods` of `kind` are the requests. `files()` gives what the destination holds."""

    def __init__(self, root, to, monkeypatch, kind, methods):
        self.projects = [Project(root / f"p{number}") for number in range(len(RELEASES))]
        self.releases = []
        for project, files in zip(self.projects, RELEASES, strict=True):
            project.root.mkdir()
            self.releases.append(build(project, files, to))
        self._running = None
        for method in methods:
            monkeypatch.setattr(kind, method, self._pausing(getattr(kind, method)))

    def _pausing(self, method):
        def call(*args, **options):
            if self._running:
                self._running.pause()
            return method(*args, **options)

        return call

    def play(self, chance, files):
        """One history at an empty destination. Returns the publishers."""
        if chance.random() < 0.6:
            assert rb.publish(self.projects[0].root / "release.toml").status == "ok"
        numbers = chance.sample(range(len(RELEASES)), chance.choice([2, 3]))
        publishers = [Publisher(self.projects[n], self.releases[n], chance.random() < 0.7) for n in numbers]
        while alive := [publisher for publisher in publishers if not publisher.status]:
            self._running = publisher = chance.choice(alive)
            # A server cannot refuse every late request, so the one who sent it must live to take the list down.
            publisher.is_killed = chance.random() < 0.08 and is_whole_or_unlisted(files())
            for _ in range(chance.choice([1, 1, 2, 5, 10, 25])):
                if not publisher.status:
                    publisher.step()
        self._running = None

        statuses = [publisher.status for publisher in publishers]
        assert set(statuses) <= {"ok", "failed", "killed"}
        assert is_whole_or_unlisted(files()), statuses
        winners = [publisher for publisher in publishers if publisher.status == "ok"]
        if not any(publisher.replace for publisher in publishers):
            assert all(files().items() >= winner.release.items() for winner in winners)
        last = chance.choice(publishers)
        assert rb.publish(last.project.root / "release.toml", replace=True).status == "ok"
        assert files().items() >= last.release.items()
        assert not [name for name in files() if name.startswith(".")]
        return publishers
