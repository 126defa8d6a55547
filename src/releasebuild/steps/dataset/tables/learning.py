"""Keeps what a step found in a dataset in the lock, so that a fix to the card's text needs no data file."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import releasebuild.api as rb
from releasebuild.conventions.cards import loader_fields
from releasebuild.conventions.repository import Repository, find_repositories


def dataset_of(ctx: rb.Context) -> Repository:
    """Several folders with a card each say nothing about the whole."""
    repository, *others = find_repositories(ctx.inputs)
    return Repository({file.name: file for file in ctx.inputs}) if others else repository


def learn_from_data(
    ctx: rb.Context, repository: Repository, data: list[rb.InputFile], options: Sequence[str], read: Callable[[], Any]
) -> Any:
    """What `read` returns. It may use the bytes of `data`, the names of all inputs, and these options."""
    if len(data) == len(ctx.inputs):  # nothing else can change, so the lock need not grow
        return read()
    item = {
        "data": data,
        "names": [[file.name for file in ctx.inputs], list(repository.files)],
        "card": json.dumps([loader_fields(repository.fields), repository.problem], default=str, skipkeys=True),
        "options": {name: ctx.options.get(name) for name in options},
    }
    return ctx.learn("data", [item], lambda items: [read() for _ in items])[0]
