"""Publishing to MinIO on loopback and fetching from it, against rclone."""

import os
import random
import shutil
import subprocess
from dataclasses import replace
from unittest import mock

from jobs import race
from measure import RELEASEBUILD, Command, in_turns, ours, shell
from report import Remark

from support import servers

FILES, SIZE = 20, 25_000_000
URL, REMOTE = f"s3://{servers.BUCKET}/release", f"local:{servers.BUCKET}/release"


class Upload(Command):
    def clean(self):
        subprocess.run(["rclone", "delete", "--quiet", REMOTE], check=True)


def publisher(folder, count, size):
    """Builds a release of so many files, and returns the command that publishes it."""
    shutil.rmtree(folder / "dist", ignore_errors=True)
    (folder / "dist").mkdir()
    block = random.Random(0).randbytes(SIZE)
    for number in range(count):
        with open(folder / f"dist/{number:02}.bin", "wb") as file:
            file.writelines(b"%02d" % number + block[2:] for _ in range(size // SIZE))
    ours(folder, {"sums": {"uses": "sha256sums", "inputs": "dist", "output": "dist/SHA256SUMS"}}).run()
    with open(folder / "release.toml", "a") as spec:
        spec.write(f'[publish.bucket]\nfolder = "dist"\nto = "{URL}"\n')
    return Upload(folder, (RELEASEBUILD, "publish", "-q"))


def transfers(folder, rounds):
    if missing := [program for program in ("minio", "rclone", "sha256sum") if not shutil.which(program)]:
        yield Remark(f"install {' and '.join(missing)} first", holds=False)
        return
    with servers.minio(folder / "minio") as endpoint, mock.patch.dict(os.environ, servers.s3_environment(endpoint)):
        os.environ.pop("AWS_CA_BUNDLE", None)  # rclone cannot use one, and loopback needs none
        fetch = Command(folder, (RELEASEBUILD, "fetch", "-q", URL, "out"), ("out",))
        publish = publisher(folder, FILES, SIZE)
        copy = replace(publish, arguments=("rclone", "copy", "--quiet", "dist", REMOTE))
        yield race("Publish 0.5 GB in 20 files to MinIO", publish, copy, rounds, must=1 / 1.25, aim=1 / 0.8)
        publish.run()
        [again] = in_turns([Command(folder, publish.arguments)], rounds)
        yield Remark(f"publishing it again, which sends nothing, takes {again:.2f} s")
        copy_back = shell(folder, f"rclone copy --quiet {REMOTE} out; cd out; sha256sum --quiet -c SHA256SUMS")
        yield race("Fetch the same", fetch, copy_back, rounds, must=1, aim=2)

        publish = publisher(folder, 1, FILES * SIZE)
        yield race("Publish one file of 0.5 GB", publish, copy, min(rounds, 3), most_memory=150)
        publish.run()
        yield race("Fetch the same", fetch, copy_back, min(rounds, 3), most_memory=150)
