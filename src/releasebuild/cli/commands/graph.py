"""Show the steps in the order in which they run, and why, as text or Mermaid."""

import argparse
import re
from collections.abc import Iterator, Mapping

from releasebuild.api.wording import printable
from releasebuild.cli.answer import Answer
from releasebuild.engine.plan.order import Edge, Graph
from releasebuild.spec.load import load_spec
from releasebuild.spec.model import Spec

EXAMPLE = "releasebuild graph --mermaid '*:small:*'"

_ARROWS = {"firm": "-->", "overlap": "-.->"}
# Mermaid reads a label as Markdown and HTML, in which an underscore is plain only inside a word.
_NOT_PLAIN = re.compile(r"[^\w ./-]|(?<![^\W_])_|_(?![^\W_])")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("steps", nargs="*", metavar="STEP", help="these steps and those before them (default: all)")
    parser.add_argument("--format", choices=("text", "mermaid"), default="text", help="how to draw it (default: text)")
    parser.add_argument("--mermaid", dest="format", action="store_const", const="mermaid", help="--format mermaid")


def run(args: argparse.Namespace) -> Answer:
    spec = load_spec(args.spec, args.vars)
    graph = Graph.of(spec)
    order = {name: graph.before[name] for name in graph.select(spec.select_steps(args.steps))}
    steps = {
        name: {
            "uses": spec.steps[name].step.name,
            "output": spec.steps[name].output,
            "after": {other: edge._asdict() for other, edge in before.items()},
        }
        for name, before in order.items()
    }
    draw = _mermaid if args.format == "mermaid" else _text
    return Answer({"steps": steps}, list(draw(spec, order)))


def _text(spec: Spec, order: Mapping[str, Mapping[str, Edge]]) -> Iterator[str]:
    for name, before in order.items():
        step = spec.steps[name]
        yield f"{name} ({step.step.name})" + (f" -> {step.output}" if step.output else "")
        yield from (f"  {line}" for line in (step.description or "").splitlines())
        yield from (f"  after {other}: {edge.why}" for other, edge in before.items())


def _mermaid(spec: Spec, order: Mapping[str, Mapping[str, Edge]]) -> Iterator[str]:
    # Numbered, because a step may be called `end` or `graph`, which are keywords.
    nodes = {name: f"step{number}" for number, name in enumerate(order, 1)}
    yield "flowchart TD"
    for name, node in nodes.items():
        step = spec.steps[name]
        label = "<br>".join(_label(text) for text in (name, step.step.name, step.output) if text)
        yield f'  {node}["{label}"]'
    for name, before in order.items():
        yield from (f"  {nodes[other]} {_ARROWS[edge.kind]} {nodes[name]}" for other, edge in before.items())


def _label(text: str) -> str:
    return _NOT_PLAIN.sub(lambda match: f"#{ord(match[0])};", printable(text))
