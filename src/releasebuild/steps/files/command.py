"""The `command` step."""

import errno
import os
import re
import signal
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import releasebuild.api as rb
from releasebuild.formats.text import shell

INPUTS = "{inputs}"
OUTPUT = "{output}"
SHELLS = ("sh", "bash", "dash", "ksh", "zsh")

_LINES_ON_SUCCESS = 3
_SCRIPT_SUFFIX = r"\.(?:py|sh|bash|pl|rb|js|jl|R|awk|jq)"
_PROGRAM = re.compile(rf"(?<![\w./{{}}-])(?:\$\{{[\w.-]+\}}/)?[\w./-]+{_SCRIPT_SUFFIX}(?![\w./-])")
_MOUNTED = re.compile(r"(?<!\$)\$\{[\w.-]+\}[\w./-]*")
_ASSIGNMENT = re.compile(r"[\w.+]+=(.+)")
_INTERPRETER = re.compile(rf"python(?!.*{_SCRIPT_SUFFIX}$).*|bash|sh|node")


class Command(rb.Step):
    """Run a program that writes a file or a folder, or that only has to succeed."""

    name = "command"
    needs_inputs = False
    options: Mapping[str, Any] = {
        "properties": {
            "run": {
                "type": "array",
                "items": {"type": "string", "x-paths": "anywhere"},
                "minItems": 1,
                "description": "The program and its arguments, with `{inputs}` and `{output}`. No shell is involved.",
            },
            "env": {
                "type": "object",
                "additionalProperties": {"type": "string", "x-paths": "anywhere"},
                "default": {},
                "description": "Environment variables to add. Their values may hold `{output}`.",
            },
            "sources": {
                "type": "array",
                "items": {"type": "string", "format": "pattern", "x-paths": "start"},
                "default": [],
                "description": "More files, folders or globs whose change reruns the step, such as imported modules.",
            },
        },
        "required": ["run"],
    }

    def configure(self, setup: rb.Setup) -> None:
        self._spelled: Sequence[str] = setup.options["run"]
        self._paths = {f"${{{name}}}": location for name, location in setup.paths.items()}
        run = list(map(self._local, self._spelled))
        env = {key: self._local(value) for key, value in setup.options["env"].items()}
        _check_texts(run, env)
        _check_placeholders(run, env, setup.output)
        if setup.output is not None:
            self.produces = "folder" if setup.output.endswith("/") else "file"
        for entry in setup.options["sources"]:
            setup.track(entry)
        # Each machine has its own build of an interpreter, and the release is the same.
        first = 1 if _INTERPRETER.fullmatch(os.path.basename(run[0])) else 0
        named = [path for path in map(_path_in, self._spelled[first:]) if not _has_placeholder(self._local(path))]
        # The lock has no value of [paths], so only the files there can show that another mount differs.
        named += [value for value in setup.options["env"].values() if value.startswith(tuple(self._paths))]
        script = "" if (at := _script_position(run)) is None else self._spelled[at]
        self._tracked = [*named, *_PROGRAM.findall(script)]  # any other word may be a file that the script writes
        texts = [*self._spelled[first:], *setup.options["env"].values()]
        inner = [word for text in texts for word in _MOUNTED.findall(text)]
        assigned = [match[1] for match in map(_ASSIGNMENT.fullmatch, self._spelled) if match]
        self._named = [*named, *assigned, *(word for word in inner if word.startswith(tuple(self._paths)))]
        self._script = script
        for path in self._tracked:
            setup.track_if_file(path)

    def run(self, ctx: rb.Context) -> None:
        staged = ctx.output.path() if self.produces else None
        arguments = self._arguments(ctx, str(staged))
        env = {key: value.replace(OUTPUT, str(staged)) for key, value in ctx.options["env"].items()}
        for path in dict.fromkeys([*self._named, *_files_in(self._script, ctx.root)]):
            if self._is_unseen(path, ctx):
                ctx.info(f"a change in {path} will not rerun this step: list it in `inputs` or `sources`")
        program = arguments[0]
        try:
            finished = ctx.execute(arguments, env)
        except OSError as error:
            raise rb.StepError(f"cannot run {program}: {error.strerror}", hint=_remedy(error, program)) from None
        shown = f"\n{finished.stdout}".rstrip()
        see_log = [f"the whole output is in {ctx.log}"] if finished.stdout else []
        if finished.returncode:
            raise rb.StepError(f"{program} {_ending(finished.returncode)}{shown}", hint="".join(see_log) or None)
        if staged and not self._was_written(staged):
            hint = "; ".join(['an output that ends in "/" is a folder, and any other is a file', *see_log])
            raise rb.StepError(f"{program} succeeded, but wrote no output file at {OUTPUT}{shown}", hint=hint)
        if lines := finished.stdout.splitlines():
            ctx.info("\n".join([*lines[-_LINES_ON_SUCCESS:], *(see_log if len(lines) > _LINES_ON_SUCCESS else ())]))

    def _local(self, text: str) -> str:
        return re.sub(r"\$\{[\w.-]+\}", lambda match: self._paths.get(match[0], match[0]), text)

    def _arguments(self, ctx: rb.Context, output: str) -> list[str]:
        run = ctx.options["run"]
        if not ctx.inputs and any(INPUTS in argument for argument in run):
            raise rb.StepError(f"run uses {INPUTS}, but the step has no inputs")
        mounts = tuple(self._paths)
        paths = [f.location if f.spelled.startswith(mounts) else shell.as_operand(f.spelled) for f in ctx.inputs]
        script = _script_position(run)
        arguments = []
        for at, argument in enumerate(run):
            if at == script:
                arguments.append(shell.fill(self._spelled[at], {**self._paths, "inputs": paths, "output": output}))
            elif argument == INPUTS:
                arguments += paths
            else:
                arguments.append(argument.replace(OUTPUT, output))
        return arguments

    def _is_unseen(self, path: str, ctx: rb.Context) -> bool:
        """Whether it is there and untracked: no input or source lies in it, and it lies in no source."""

        def place(path: str) -> str:
            return os.path.join(os.path.normpath(os.path.join(ctx.root, path)), "")

        here = place(self._local(path))
        is_there = os.path.isdir if path in self._tracked else os.path.exists
        if not path.strip("/") or not is_there(here[:-1]):
            return False
        sources = [place(re.split(r"[^/]*[*?[]", entry)[0]) for entry in ctx.options["sources"]]
        tracked = chain(sources, (place(file.location) for file in ctx.inputs))
        return not here.startswith(tuple(sources)) and not any(other.startswith(here) for other in tracked)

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
    in_shell = after_c = False
    for at, argument in enumerate(run):
        is_option = argument.startswith(("-", "+")) or re.fullmatch("[-+][a-zA-Z]*[oO]", run[at - 1])
        if after_c and not is_option:
            return at
        after_c = after_c or (in_shell and bool(re.fullmatch("-[a-zCET]*c[a-zCET]*", argument)))
        in_shell = in_shell or os.path.basename(argument) in SHELLS
    return None


def _files_in(script: str, root: Path) -> list[str]:
    """The words of a shell script that name a file of the project, other than those that it redirects to."""
    words = re.findall(r"(?<![\w./${}-])[\w.][\w./-]*", re.sub(r">+\s*[^\s;|&]+", "", script))
    return [word for word in words if os.path.isfile(root / word)]


def _path_in(argument: str) -> str:
    """What may be a path: the argument, or the value in `--flag=value`."""
    return argument.partition("=")[2] if argument.startswith("-") else argument


def _has_placeholder(text: str) -> bool:
    return INPUTS in text or OUTPUT in text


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
