"""List the kinds of step, or show one with its options."""

from __future__ import annotations

import argparse
from typing import Any

from releasebuild.api.errors import InvalidError, Message
from releasebuild.api.wording import columns, suggest
from releasebuild.checks.catalogue import built_in_rules
from releasebuild.cli.answer import Answer
from releasebuild.cli.catalogue import Option, description_of, options_of, registry_for
from releasebuild.plugins.registry import Provided, Registry
from releasebuild.spec.schema import summary, with_findings

EXAMPLE = "releasebuild steps tar-pack"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="what a spec writes after `uses`")


def run(args: argparse.Namespace) -> Answer:
    registry = registry_for(args)
    return _list(registry) if args.name is None else _show(registry, args.name)


def _list(registry: Registry) -> Answer:
    """A broken plugin is reported beside the others, since this is where one looks for it."""
    found: dict[str, Provided] = {}
    errors: list[Message] = []
    for name in registry.names():
        try:
            if provided := registry.find(name):
                found[name] = provided
        except InvalidError as error:
            errors += error.messages
    fields = {"steps": {name: _as_json(provided) for name, provided in found.items()}}
    rows = [(name, provided.code.origin, summary(provided.step)) for name, provided in found.items()]
    return Answer(fields, columns(rows), "invalid" if errors else "ok", errors)


def _show(registry: Registry, name: str) -> Answer:
    provided = registry.find(name)
    if provided is None:
        raise InvalidError(Message(f"no plugin supplies a step {name}", hint=suggest(name, registry.names())))
    step = provided.step
    lines = [f"{name} ({provided.code.origin})", *description_of(step).splitlines()]
    if step.produces is not None:
        lines += ["", f"output: a {step.produces}"]
    options = [line for option in options_of(step) for line in _option_lines(option)]
    lines += ["", "options:" if options else "options: none", *options]
    return Answer({"steps": {name: _as_json(provided)}}, lines)


def _option_lines(option: Option) -> list[str]:
    remark = ", required" if option.required else f", default {option.default}" if option.default else ""
    return [f"  {option.name} ({option.type}{remark})", *(f"      {line}" for line in option.description.splitlines())]


def _as_json(provided: Provided) -> dict[str, Any]:
    step = provided.step
    return {
        "description": summary(step),
        "origin": provided.code.origin,
        "produces": step.produces,
        "options": with_findings(step, built_in_rules(step.name)),
    }
