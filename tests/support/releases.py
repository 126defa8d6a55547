"""Small releases to publish, and what a destination must hold afterwards."""

import hashlib
import random
import shutil

from releasebuild.formats.listings import checksums

WEIGHTS = random.Random(0).randbytes(1_500_000)
FIRST = {"config.json": b"{}", "empty": b"", "old/notes.txt": b"notes", "weights.bin": WEIGHTS}
SECOND = {"config.json": b"{}", "empty": b"", "old": b"a file now", "weights.bin": WEIGHTS[::-1]}
AWKWARD = [
    "a b",
    "a+b",
    "100%",
    "%41",
    "q?x=1&y",
    "#1",
    "é/ü ñ",
    "日本語",
    "it's",
    '"q"',
    "<&>",
    "-",
    "a\\b",
    "end ",
    "a:b*",
]


def build(project, files, to, *, version="1", more=""):
    """Build `dist` from these files, and return all that is to be published, by name."""
    shutil.rmtree(project.root / "dist", ignore_errors=True)
    for name, data in files.items():
        project.write(f"dist/{name}", data)
    project.spec(
        f'[release]\nname = "tiny"\nversion = "{version}"\n'
        '[steps.sums]\nuses = "sha256sums"\ninputs = "dist"\noutput = "dist/SHA256SUMS"\n'
        f'[publish.out]\nfolder = "dist"\nto = "{to}"\n{more}'
    )
    project.build()
    return contents(project.root / "dist")


def with_list(files):
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    return {**files, "SHA256SUMS": checksums.render(digests)}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def publish(project, *args):
    """The one target's result."""
    return project.run("publish", "--json", *args).json["targets"]["out"]


def refusal(project, *args, exit=1):
    run = project.run(*args, "--json", exit=exit)
    assert "Traceback" not in run.stderr
    return run.stderr


def is_whole_or_unlisted(files):
    listed = checksums.parse(files["SHA256SUMS"]) if "SHA256SUMS" in files else {}
    return all(name in files and hashlib.sha256(files[name]).hexdigest() == listed[name] for name in listed)


def fix_card(project, files, to, absent, version="2"):
    """Build the next version with another card, and then lose the files that a clone would not have."""
    release = build(project, files | {"README.md": f"typo {version}".encode()}, to, version=version)
    for name in absent:
        (project.root / "dist" / name).unlink()
    return release
