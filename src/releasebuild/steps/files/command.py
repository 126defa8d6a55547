"""The `command` step."""

import errno
import os
import re
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import releasebuild.api as rb
from releasebuild.formats.text import shell

INPUTS = "{inputs}"
OUTPUT = "{output}"
SHELLS = ("sh", "bash", "dash", "ksh", "zsh")

_PROGRAM = re.compile(r"(?<![\w./{}-])[\w./-]+\.(?:py|sh|bash|pl|rb|js|jl|R|awk|jq)(?![\w./-])")


class Command(rb.Step):
    """Run a program that writes a file or a folder, or that only has to succeed."""

    name = "command"
    needs_inputs = False
    options: Mapping[str, Any] = {
        "properties": {
            "run": {
                "type": "array",
                "items": {"type": "string"},
                "minItems": 1,
                "description": "The program and its arguments, with `{inputs}` and `{output}`. No shell is involved.",
            },
            "env": {
                "type": "object",
                "additionalProperties": {"type": "string"},
                "default": {},
                "description": "Environment variables to add. Their values may hold `{output}`.",
            },
            "sources": {
                "type": "array",
                "items": {"type": "string", "format": "pattern"},
                "default": [],
                "description": "More files, folders or globs whose change reruns the step, such as imported modules.",
            },
        },
        "required": ["run"],
    }

    def configure(self, setup: rb.Setup) -> None:
        run, env = setup.options["run"], setup.options["env"]
        _check_texts(run, env)
        _check_placeholders(run, env, setup.output)
        if setup.output is not None:
            self.produces = "folder" if setup.output.endswith("/") else "file"
        for entry in setup.options["sources"]:
            setup.track(entry)
        for argument in run:
            path = argument.partition("=")[2] if argument.startswith("-") else argument
            if path and INPUTS not in path and OUTPUT not in path:
                setup.track_if_file(path)
        for path in _programs_in_script(run):
            setup.track_if_file(path)

    def run(self, ctx: rb.Context) -> None:
        staged = ctx.output.path() if self.produces else None
        arguments = _expand(ctx.options["run"], ctx.inputs, str(staged))
        env = {key: value.replace(OUTPUT, str(staged)) for key, value in ctx.options["env"].items()}
        program = arguments[0]
        try:
            finished = ctx.execute(arguments, env)
        except OSError as error:
            raise rb.StepError(f"cannot run {program}: {error.strerror}", hint=_remedy(error, program)) from None
        shown = f"\n{finished.stdout}".rstrip()
        if finished.returncode:
            raise rb.StepError(f"{program} {_ending(finished.returncode)}{shown}")
        if staged and not self._was_written(staged):
            hint = 'an output that ends in "/" is a folder, and any other is a file'
            raise rb.StepError(f"{program} succeeded, but wrote no output file at {OUTPUT}{shown}", hint=hint)
        if finished.stdout:
            ctx.info(finished.stdout)

    def _was_written(self, staged: Path) -> bool:
        return any(path.is_file() for path in (staged.rglob("*") if self.produces == "folder" else [staged]))


def _check_texts(run: Sequence[str], env: Mapping[str, str]) -> None:
    if not run[0]:
        raise rb.OptionError("run", "must start with the name of a program")
    if any("\0" in argument for argument in run):
        raise rb.OptionError("run", "holds a NUL character, which no argument can")
    for key, value in env.items():
        if not key or "=" in key or "\0" in key + value:
            raise rb.OptionError("env", f"cannot set {key!r}: a name has no '=', and a variable no NUL character")


def _check_placeholders(run: Sequence[str], env: Mapping[str, str], output: str | None) -> None:
    uses_output = any(OUTPUT in text for text in (*run, *env.values()))
    if uses_output and output is None:
        raise rb.OptionError("run", f"uses {OUTPUT}, but the step has no output", hint='add output = "dist/..."')
    if output is not None and not uses_output:
        hint = f"make the program write to {OUTPUT}, a staged path that becomes {output} once it has succeeded"
        raise rb.OptionError("run", f"never mentions {OUTPUT}", hint=hint)
    for typo, meant in (("{input}", INPUTS), ("{outputs}", OUTPUT)):
        if typo in run:
            raise rb.OptionError("run", f"has {typo}, which is no placeholder", hint=f"did you mean {meant}?")
    script = _script_position(run)
    if any(INPUTS in argument and argument != INPUTS and at != script for at, argument in enumerate(run)):
        hint = f'write it like ["python", "script.py", "--files", "{INPUTS}"]'
        raise rb.OptionError("run", f"must have {INPUTS} as an argument of its own", hint=hint)


def _script_position(run: Sequence[str]) -> int | None:
    """Where the script of `sh -c SCRIPT` is. A path that goes into it needs quotes, or it would be run as code."""
    in_shell = False
    for at, argument in enumerate(run):
        if in_shell and re.fullmatch("-[a-z]*c[a-z]*", argument):
            return at + 1
        in_shell = in_shell or os.path.basename(argument) in SHELLS
    return None


def _programs_in_script(run: Sequence[str]) -> list[str]:
    """The words of `sh -c SCRIPT` that are named like scripts. Any other may be a file that the script writes."""
    position = _script_position(run) or len(run)
    return [word for script in run[position : position + 1] for word in _PROGRAM.findall(script)]


def _expand(run: Sequence[str], inputs: Sequence[rb.InputFile], output: str) -> list[str]:
    if not inputs and any(INPUTS in argument for argument in run):
        raise rb.StepError(f"run uses {INPUTS}, but the step has no inputs")
    paths = [shell.as_operand(file.spelled) for file in inputs]
    script = _script_position(run)
    arguments = []
    for at, argument in enumerate(run):
        if at == script:
            arguments.append(shell.fill(argument, {"inputs": paths, "output": output}))
        elif argument == INPUTS:
            arguments += paths
        else:
            arguments.append(argument.replace(OUTPUT, output))
    return arguments


def _ending(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"


def _remedy(error: OSError, program: str) -> str | None:
    if error.errno == errno.E2BIG:
        return f"there are too many inputs for a command line: pass their folder instead of {INPUTS}"
    if error.errno == errno.ENOENT and " " in program:
        return 'there is no shell, so give each argument on its own: run = ["python", "script.py"]'
    if error.errno == errno.ENOENT:
        return "install it, or give its path, such as ./script.sh"
    if error.errno in (errno.EACCES, errno.ENOEXEC):
        return "make it executable and start it with a #! line, or put its interpreter before it"
    return None


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [Command]
