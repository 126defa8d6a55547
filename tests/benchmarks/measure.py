"""Times whole processes in turns, and weighs them in a run of their own."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil

RELEASEBUILD = Path(sys.executable).with_name("releasebuild")
MIB = 1024**2
LAST_RELEASE = "16b222d"


@dataclass(frozen=True)
class Command:
    folder: Path
    arguments: tuple
    leaves: tuple = ()
    """What it writes, which is deleted before each run."""

    def start(self):
        self.clean()
        os.sync()  # or one side pays for what the other left in the page cache
        began = time.perf_counter()
        return began, subprocess.Popen(self.arguments, cwd=self.folder, stdout=subprocess.DEVNULL)

    def clean(self):
        for path in (self.folder / name for name in self.leaves):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def run(self):
        """The seconds that it takes. Its files stay until `clean`."""
        began, process = self.start()
        self.require_success(process.wait())
        return time.perf_counter() - began

    def peak_memory(self):
        """The most that it and its children hold together, in MiB. Pages that they share count for each."""
        process, peak = self.start()[1], 0
        while process.poll() is None:
            with suppress(psutil.Error):
                top = psutil.Process(process.pid)
                peak = max(peak, sum(each.memory_info().rss for each in (top, *top.children(recursive=True))))
            time.sleep(0.005)
        self.require_success(process.returncode)
        self.clean()
        return peak / MIB

    def require_success(self, code):
        if code:
            sys.exit(f"{self.arguments} exited with {code}")


def ours(folder, steps, *arguments, leaves=("out",)):
    """A build of these steps, from no cache and no lock."""
    tables = (
        f"[steps.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for name, table in steps.items()
    )
    (folder / "release.toml").write_text("\n".join(tables))
    return Command(folder, (RELEASEBUILD, "-q", *arguments), (*leaves, "release.lock", ".releasebuild"))


@cache
def _last_release():
    """A folder with its source, compiled. It is deleted when the benchmark ends."""
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", LAST_RELEASE, "src"], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-xC", folder.name], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder.name], check=True)
    return folder


def as_last_release(command):
    return replace(command, arguments=("env", f"PYTHONPATH={_last_release().name}/src", *command.arguments))


def with_own_lock(command):
    """The last release cannot read our lock. So it builds a copy of the spec first, and the command uses that."""
    shutil.copy(command.folder / "release.toml", command.folder / "last.toml")
    as_last_release(Command(command.folder, (RELEASEBUILD, "-q", "--force", "-f", "last.toml"))).run()
    return replace(command, arguments=(*command.arguments, "-f", "last.toml"))


def script(folder, name, *arguments):
    return Command(folder, (sys.executable, Path(__file__).parent / "peers" / name, *arguments), ("out",))


def shell(folder, line):
    return Command(folder, ("bash", "-o", "pipefail", "-ec", line), ("out",))


def in_turns(commands, rounds):
    """The median seconds of each."""
    times = [[] for _ in commands]
    for _ in range(rounds):
        for command, seconds in zip(commands, times, strict=True):
            seconds.append(command.run())
            command.clean()
    return [statistics.median(seconds) for seconds in times]
