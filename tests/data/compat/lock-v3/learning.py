"""A local plugin with steps that need few bytes: one learns, one reads only some files, one has a pinned source."""

import hashlib
import os

import releasebuild as rb


def measure(task, file):
    content = file.path.read_bytes()
    if b"WARN" in content:
        task.warn("is doubtful", file=file)
    if b"VAGUE" in content:
        task.warn(f"something of {len(content)} bytes is doubtful")
    task.check(b"SECRET" not in content, "has a secret", file=file)
    return len(content)


class Audit(rb.Step):
    """Learns each file's length, and says which it had to read."""

    name = "audit"

    def run(self, ctx):
        def read(files):
            ctx.info("read " + " ".join(sorted(file.name for file in files)))
            return list(ctx.map(measure, files))

        lengths = ctx.learn("length", ctx.inputs, read)
        ctx.check(lengths == [file.size for file in ctx.inputs], "learnt wrong lengths")


def peek(task, files):
    try:
        return [file.path.read_text() if file.name.endswith(".txt") else task.digest(file) for file in files]
    except Exception:
        return []


class Peek(rb.Step):
    """Reads the text files in tasks, and only the digests of the others. It hides every error that it can."""

    name = "peek"
    produces = "file"

    def run(self, ctx):
        ctx.output.write_json(list(ctx.map(peek, [ctx.inputs, *([file] for file in ctx.inputs)])))


class Mirror(rb.PinnedStep):
    """The source is the folder that TOY_SOURCE names. It has a folder for each revision, and `HEAD` names one."""

    name = "mirror"
    options = {"properties": {"url": {"type": "string", "format": "remote"}, "include": {"default": "*"}}}  # noqa: RUF012

    def configure(self, setup):
        self.origin = setup.options["url"]

    def run(self, ctx):
        remote = ctx.remote
        remote.save_pin(remote.pin or {"revision": read(remote, "HEAD").decode()})
        (remote.scratch / "started").touch()
        ctx.check("TOY_FAIL" not in os.environ, "the line is down")
        for name in filter(rb.Patterns([ctx.options["include"]]).matches, ["a.txt", "b.bin"]):
            path = self.restore(remote, name, None)
            ctx.output.adopt(path, hashlib.sha256(path.read_bytes()).hexdigest(), name)

    def changes(self, remote):
        head = read(remote, "HEAD").decode()
        return [f"moved to {head}"] * (head != remote.pin["revision"])

    def restore(self, remote, name, sha256):
        (remote.scratch / name).write_bytes(read(remote, f"{remote.pin['revision']}/{name}"))
        return remote.scratch / name


def read(remote, name):
    with remote.open_store(os.environ["TOY_SOURCE"]) as store:
        return b"".join(store.read(name))


@rb.hookimpl
def releasebuild_steps():
    return [Audit, Peek, Mirror]
