"""Rewrite what is derived from the code: the reference tables of the docs, and the published schema."""

import argparse
import json
import re
from pathlib import Path

from releasebuild.checks.catalogue import built_in_rules
from releasebuild.cli.arguments import COMMANDS, command_parser
from releasebuild.cli.catalogue import description_of, options_of
from releasebuild.plugins.registry import Registry
from releasebuild.spec.schema import for_editors, summary
from releasebuild.steps import NAMES

ROOT = Path(__file__).parents[1]


def generated_files():
    """The text that each file should have, by path."""
    steps = [Registry().find(name).step for name in NAMES]
    blocks = {
        **{f"docs/steps/{step.name}.md": step_tables(step) for step in steps},
        "docs/spec.md": {"steps": steps_table(steps)},
        "docs/cli.md": {"common": common_table(), **{name: command_section(name) for name in COMMANDS}},
    }
    files = {ROOT / path: filled((ROOT / path).read_text(), parts) for path, parts in blocks.items()}
    schema = for_editors(steps, built_in_rules())
    return {**files, ROOT / "specs/release.schema.json": json.dumps(schema, indent=2) + "\n"}


def filled(page, blocks):
    """The page with each block between its `<!-- name -->` and `<!-- /name -->`."""
    for name, text in blocks.items():
        before, _, after = re.split(f"(?<=<!-- {name} -->)|(?=<!-- /{name} -->)", page)
        page = f"{before}\n{text}\n{after}"
    return page


def table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def step_tables(step):
    rules = built_in_rules(step.name)
    return {"options": options_table(step), **({"findings": findings_table(step, rules)} if rules else {})}


def findings_table(step, rules):
    def kind(rule):
        is_later = rule.severity == "warning" and rule.since > step.since
        return f'warning, from `ruleset = "{rule.since}"`' if is_later else rule.severity

    rows = [(f"`{rule.name}`", kind(rule), " ".join(description_of(rule).split())) for rule in rules]
    return table(("Finding", "Is", "When"), rows)


def options_table(step):
    rows = [
        (f"`{name}`", kind, "required" if required else f"`{default}`" if default else "", description)
        for name, kind, default, required, description in options_of(step)
    ]
    return table(("Option", "Type", "Default", "Meaning"), rows) if rows else "It has no options."


def steps_table(steps):
    return table(("Step", "Does"), [(f"[`{step.name}`](steps/{step.name}.md)", summary(step)) for step in steps])


def arguments_table(actions):
    def spelled(action):
        value = action.metavar or "|".join(action.choices or ())
        return " ".join(filter(None, [", ".join(action.option_strings), value])) + "..." * (action.nargs == "*")

    rows = [(f"`{spelled(action)}`", action.help) for action in actions]
    return table(("Argument", "Meaning"), rows) if rows else None


def common_table():
    return arguments_table(command_parser("build")._action_groups[-1]._group_actions)


def command_section(name):
    parser = command_parser(name)
    own = [action for group in parser._action_groups[:-1] for action in group._group_actions]
    example = "\n".join(line.strip() for line in parser.epilog.splitlines()[1:])
    arguments = arguments_table(action for action in own if action.default is not argparse.SUPPRESS)
    return "\n\n".join(filter(None, [parser.description.strip(), f"```sh\n{example}\n```", arguments]))


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
