"""From one `[publish.<name>]` table to a `Target`."""

from __future__ import annotations

import re

from releasebuild.spec.model import Target, declared_name, tidy
from releasebuild.spec.variables import Variables


def read_target(name: str, variables: Variables) -> Target | None:
    """Whether a store knows its URL shows only when it is published, so that a build needs none of their extras."""
    source, keys = variables.source, ("publish", declared_name(name))
    table = source.document["publish"].get(keys[1], {})
    texts = {key: variables.expand_path(table[key], (*keys, key)) for key in ("folder", "to") if key in table}
    texts |= {key: variables.expand(table[key], (*keys, key)) for key in ("tag", "message") if key in table}
    for key, text in texts.items():
        if not text:
            source.problem((*keys, key), "is empty once its variables are replaced")
        elif text.partition("/")[0] == "~":
            source.problem((*keys, key), "starts with ~, which is not expanded", "name the folder under [paths]")
    if slip := re.match(r"(?i)(s3|hf|gs|https?|file)(:(?!//)|//)/*", texts.get("to", "")):
        source.problem((*keys, "to"), "would be a local folder", f"start it with {slip[1]}://, or with ./")
    if "folder" not in texts or "to" not in texts:
        return None
    to = texts["to"] if "://" in texts["to"] else tidy(texts["to"])
    private = table.get("private", True)
    return Target(name, tidy(texts["folder"]), to, texts.get("tag"), private, source.line(keys), texts.get("message"))
