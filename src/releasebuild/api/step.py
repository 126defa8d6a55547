"""The class that a plugin subclasses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from releasebuild.api.context import Context
from releasebuild.api.rules import Rule


class Setup(ABC):
    """One use of a step, while the spec loads. No input has been looked at yet."""

    options: Mapping[str, Any]
    """Validated, with defaults filled in. Options that name files are still strings."""
    output: str | None
    """As typed, variables replaced, so a trailing `/` shows."""
    paths: Mapping[str, str]
    """Where each name under `[paths]` is on this machine. Never write one into an output."""

    @abstractmethod
    def track(self, entry: str) -> None:
        """Rerun the step when this file, folder or glob changes. Its files are not among `ctx.inputs`."""

    @abstractmethod
    def track_if_file(self, path: str) -> None:
        """Like `track`, for text that may or may not name a file when the step's turn comes."""

    def track_rule(self, name: str) -> type[Rule]:
        """Find a plugin's rule, and rerun the step when that plugin changes. It is then among `ctx.plugin_rules`."""
        raise NotImplementedError

    def track_ruleset(self) -> None:
        """Rerun the step when the spec's `ruleset` changes. Unless that is the default, it is among `ctx.options`."""
        raise NotImplementedError


class Step(ABC):
    """A kind of step. The first line of the subclass's docstring describes it to users.

    `options` is a JSON Schema of an object. Five values of `format` have a meaning, at any depth:

    - `"file"`: a path, tracked as an input, which arrives as an `InputFile`;
    - `"files"`: a file, folder, glob or `@step`, tracked likewise, which arrives as a list of them;
    - `"size"`: bytes or a string such as `"5GB"`, which arrives as an int (leave out `type`);
    - `"pattern"`: a string in which the wildcards that a variable brings are escaped as `[*]`;
    - `"remote"`: a URL. Only `ctx.options` has its password and query: `setup.options` and the lock do not.

    A string with `"x-paths": "start"` (a path or glob) or `"anywhere"` (an argument) may hold a name from `[paths]`.
    `setup.options` and the lock have it as `${data}`, and `ctx.options` has it filled in.
    """

    name: ClassVar[str]
    """What a spec writes after `uses`."""
    produces: Literal["file", "folder"] | None = None
    options: Mapping[str, Any] = {}
    unique_names: ClassVar[bool] = False
    """Whether two different inputs with one name are an error."""
    hidden_files: ClassVar[bool] = False
    """Whether walks and globs give it dot files too."""
    needs_inputs: ClassVar[bool] = True
    """Whether having no input is an error."""
    revision: ClassVar[int] = 1
    """For a built-in, raised whenever its outputs or verdicts change. Other plugins are known by their code."""

    def configure(self, setup: Setup) -> None:  # noqa: B027 (optional)
        """Check options and `output` when the spec loads, raising `OptionError`. May set `self.produces`."""

    @abstractmethod
    def run(self, ctx: Context) -> None:
        """Do the work. Raise `StepError`, or fail a `ctx.check`, to fail the step."""
