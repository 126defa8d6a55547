"""A local plugin with a small step of each shape. A line of input can ask a step to warn, fail or wait."""

import os
import time

import releasebuild as rb


def obey(task, file):
    """Act on the orders in a file, and return its content."""
    content = file.path.read_bytes()
    if b"WARN" in content:
        task.warn("is doubtful", file=file)
    task.check(b"CHECK" not in content, "is wrong", file=file)
    if b"FAIL" in content:
        raise rb.StepError("is bad", file=file)
    if b"WAIT" in content:
        wait(task)
    return content


def wait(task):
    """Announce the process in the folder that TOY_SIGNALS names, and stay until a file `go` appears there."""
    if folder := os.environ.get("TOY_SIGNALS"):
        open(os.path.join(folder, f"waiting-{os.getpid()}"), "w").close()
        while not os.path.exists(os.path.join(folder, "go")):
            if "TOY_DEAF" not in os.environ:
                task.progress()
            time.sleep(0.01)


def shout(task, item):
    file = item["file"]
    with task.output.open(file.name + item["suffix"]) as out:
        out.write(b"<")
        out.write(obey(task, file).upper())
        out.write(b">")
    return out.sha256


class Join(rb.Step):
    """Names and contents, in one file."""

    name = "join"
    produces = "file"
    options = {"properties": {"header": {"type": "string", "default": ""}}}  # noqa: RUF012

    def run(self, ctx):
        with ctx.output.open() as out:
            out.write(ctx.options["header"].encode())
            for file in ctx.inputs:
                out.write(os.fsencode(file.name) + b"=" + obey(ctx, file) + b"\n")


class Shout(rb.Step):
    """Each input in capitals, as an item of its own."""

    name = "shout"
    produces = "folder"
    unique_names = True
    options = {"properties": {"suffix": {"type": "string", "default": ""}}}  # noqa: RUF012

    def run(self, ctx):
        list(ctx.map(shout, [{"file": file, "suffix": ctx.options["suffix"]} for file in ctx.inputs]))


class Gate(rb.Step):
    """Writes nothing."""

    name = "gate"

    def run(self, ctx):
        for file in ctx.inputs:
            obey(ctx, file)


@rb.hookimpl
def releasebuild_steps():
    return [Join, Shout, Gate]
