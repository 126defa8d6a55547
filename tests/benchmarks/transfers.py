"""Publishing to MinIO on loopback, fetching from it, and fixing a card in it, against rclone."""

import os
import random
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from jobs import GB, race, write_weights
from measure import RELEASEBUILD, Command, in_turns, ours, shell, with_own_lock
from report import Remark

from support import servers
from support.proxy import Proxy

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


@contextmanager
def minio(folder):
    if missing := [program for program in ("minio", "rclone", "sha256sum") if not shutil.which(program)]:
        raise SystemExit(f"install {' and '.join(missing)} first")
    with servers.minio(folder / "minio") as endpoint, mock.patch.dict(os.environ, servers.s3_environment(endpoint)):
        os.environ.pop("AWS_CA_BUNDLE", None)  # rclone cannot use one, and loopback needs none
        yield endpoint


def transfers(folder, rounds):
    with minio(folder):
        fetch = Command(folder, (RELEASEBUILD, "fetch", "-q", URL, "out"), ("out",))
        publish = publisher(folder, FILES, SIZE)
        copy = replace(publish, arguments=("rclone", "copy", "--quiet", "dist", REMOTE))
        yield race("Publish 0.5 GB in 20 files to MinIO", publish, copy, rounds, last=with_own_lock(publish))
        publish.run()
        [again] = in_turns([Command(folder, publish.arguments)], rounds)
        yield Remark(f"publishing it again, which sends nothing, takes {again:.2f} s")
        copy_back = shell(folder, f"rclone copy --quiet {REMOTE} out; cd out; sha256sum --quiet -c SHA256SUMS")
        yield race("Fetch the same", fetch, copy_back, rounds)

        publish = publisher(folder, 1, FILES * SIZE)
        yield race(
            "Publish one file of 0.5 GB", publish, copy, min(rounds, 3), last=with_own_lock(publish), most_memory=150
        )
        publish.run()
        yield race("Fetch the same", fetch, copy_back, min(rounds, 3), most_memory=150)


def download(folder, rounds):
    """The source has no list and no checksums, as a training job leaves it."""
    with minio(folder):
        for count, title in ((FILES, f"Download 0.5 GB in {FILES} files"), (1, "Download one file of 0.5 GB")):
            upload = replace(
                publisher(folder, count, FILES * SIZE // count), arguments=("rclone", "copy", "dist", REMOTE)
            )
            (folder / "dist/SHA256SUMS").unlink()
            upload.run()
            step = ours(folder, {"base": {"uses": "download", "url": URL, "output": "out"}})
            peer = shell(folder, f"rclone copy --quiet {REMOTE} out; sha256sum out/*")
            yield race(title, step, peer, rounds, last=False, must=1, aim=2, most_memory=150)


CARD_FIX_SPEC = f"""
[release]
name = "model"
version = "1.0.0"

[steps.weights]
uses = "safetensors-reshard"
inputs = "source"
max_shard_size = "200MB"
card = false
output = "dist"

[steps.card]
uses = "template"
template = "card.jinja"
output = "dist/README.md"

[steps.sums]
uses = "sha256sums"
inputs = "dist"
output = "dist/SHA256SUMS"

[steps.audit]
uses = "release-check"
inputs = "dist"

[publish.bucket]
folder = "dist"
to = "s3://{servers.BUCKET}/${{version}}"
"""
CARD_FIX = f"""
mkdir out; cp release.toml release.lock card.jinja out; cd out
sed -i.old s/tpyo/typo/ card.jinja; sed -i.old s/1.0.0/1.0.1/ release.toml
{RELEASEBUILD} -q --from 1.0.0; {RELEASEBUILD} publish -q --from 1.0.0
"""
CARD_FIX_BY_HAND = f"""
rclone copy --quiet local:{servers.BUCKET}/1.0.0 out; cd out
sed -i.old s/tpyo/typo/ README.md; rm README.md.old SHA256SUMS; sha256sum * > ../sums; mv ../sums SHA256SUMS
rclone move --quiet . local:{servers.BUCKET}/1.0.1
"""


class CardFix(Command):
    def clean(self):
        super().clean()
        subprocess.run(["rclone", "delete", "--quiet", f"local:{servers.BUCKET}/1.0.1"], check=True)


def card_fix(folder, rounds, size=2 * GB):
    with minio(folder) as endpoint:
        write_weights(folder / "source/model.safetensors", size)
        (folder / "release.toml").write_text(CARD_FIX_SPEC)
        (folder / "card.jinja").write_text("---\nlicense: mit\n---\n# A model\n\nThis card has a tpyo.\n")
        shell(folder, f"{RELEASEBUILD} -q; rm -r source; {RELEASEBUILD} publish -q --allow-missing; rm -r dist").run()
        fixes = [CardFix(**vars(shell(folder, lines))) for lines in (CARD_FIX, CARD_FIX_BY_HAND)]
        yield race(
            f"Fix the card of a {size / GB:g} GB model, from a clone to MinIO",
            *fixes,
            rounds,
            last=False,
            must=2,
            aim=10,
        )

        moved = []
        with servers.serve(proxy := Proxy(endpoint)) as url, mock.patch.dict(os.environ, servers.s3_environment(url)):
            for fix in fixes:
                proxy.reset()
                fix.run()
                moved.append(proxy.moved())
        yield Remark(f"bytes moved: ours {moved[0]:,}, of at most 1 MB; rclone {moved[1]:,}", holds=moved[0] <= 10**6)
