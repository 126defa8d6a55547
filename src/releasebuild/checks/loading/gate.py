"""The base of the steps that ask the real libraries, in a child process."""

from collections.abc import Mapping
from typing import Any, ClassVar

import releasebuild.api as rb
from releasebuild.checks.gate import IGNORE, Gate

FILES = {"type": "string", "minLength": 1, "format": "files"}
SHARED_OPTIONS = {
    "base_model": {**FILES, "description": "The folder of the model onto which an adapter is loaded."},
    "trust_remote_code": {
        "type": "boolean",
        "default": False,
        "description": "Run the model's own code, as its users would have to.",
    },
    "python": {
        "type": "string",
        "minLength": 1,
        "x-paths": "start",
        "description": "The interpreter that has the libraries. By default, the one that runs the build.",
    },
    "ignore": IGNORE,
}


class LoaderGate(Gate):
    since = "0.3"
    module: ClassVar[str]
    """The one in `releasebuild.loaders` that does the work."""

    def configure(self, setup: rb.Setup) -> None:
        super().configure(setup)
        self._python = setup.options.get("python")  # as typed, so that it is the same on every machine

    def request(self, ctx: rb.Context) -> Mapping[str, Any]:
        """The options for the child. It is only called if the child runs, so it may read files."""
        return ctx.options

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.checks.loading.child import ask

        self.report(ctx, ask(ctx, self, self._python))
