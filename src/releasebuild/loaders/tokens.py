"""Compares two tokenizers, and tries whether a chat model stops."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch

from releasebuild.loaders.models import read_tokenizer
from releasebuild.loaders.protocol import Request, Result, describe
from releasebuild.loaders.running import context_length, is_adapter

_ANSWER = "Here is my answer"
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "vocab.txt", "merges.txt", "spiece.model")


def load_tokenizer(folder: Path, request: Request) -> Any:
    """An adapter without one uses that of its base."""
    for home in (folder, *([Path(str(request.base_model))] if is_adapter(folder) else [])):
        if any((home / name).exists() for name in _TOKENIZER_FILES):
            return read_tokenizer(home, request)
    return None


def compare_tokenizers(ours: Any, theirs: Any, prompts: Sequence[str]) -> Iterator[Result]:
    """`theirs` is the reference's. Tokens and a template that only the release has are no difference."""
    if ours is None:
        yield Result("different-tokens", "has no tokenizer, but the reference has one")
        return
    ids = ours.get_vocab()
    if moved := sorted((id, token) for token, id in theirs.get_vocab().items() if ids.get(token) != id):
        id, token = moved[0]
        example = f"{token!r} has the id {ids.get(token, 'none')}, not {id}"
        yield Result("different-tokens", f"{len(moved):,} of the reference's tokens have another id or none: {example}")
    elif problems := [each for text in prompts for each in _differences(ours.encode(text), theirs.encode(text), text)]:
        yield Result("different-tokens", f"its tokenizer {problems[0]}")
    elif theirs.chat_template and not ours.chat_template:
        yield Result("different-tokens", "has no chat template, but the reference has one")
    elif theirs.chat_template and (problem := next(_chat_differences(ours, theirs, prompts), None)):
        yield Result("different-tokens", f"its chat template {problem}")


def _chat_differences(ours: Any, theirs: Any, prompts: Sequence[str]) -> Iterator[str]:
    for text in prompts:
        turns = [("system", "Be brief."), ("user", text), ("assistant", _ANSWER), ("user", text)]
        for start, stop in ((1, 2), (1, 3), (1, 4), (0, 2)):
            try:
                wanted = _chat_ids(theirs, turns[start:stop])
            except Exception:  # a template may refuse a system message, and then the release need not take one
                continue
            try:
                yield from _differences(_chat_ids(ours, turns[start:stop]), wanted, text)
            except Exception as error:
                yield f"fails where the reference's does not: {describe(error)}"


def _chat_ids(tokenizer: Any, turns: Sequence[tuple[str, str]]) -> list[int]:
    messages = [{"role": role, "content": text} for role, text in turns]
    asks = turns[-1][0] == "user"
    return list(tokenizer.apply_chat_template(messages, add_generation_prompt=asks, return_dict=True)["input_ids"])


def _differences(ours: list[int], theirs: list[int], text: str) -> Iterator[str]:
    if ours != theirs:
        at = next(at for at, (one, other) in enumerate(zip_longest(ours, theirs)) if one != other)
        ids = f"from position {at} on, {ours[at : at + 5]} and not {theirs[at : at + 5]}"
        yield f"gives other ids than the reference's for {text[:40]!r}: {ids}"


def check_stopping(model: Any, tokenizer: Any, request: Request) -> Iterator[Result]:
    """The end of a turn is the first special token that the template writes after an answer."""
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": _ANSWER}]
    after = tokenizer.apply_chat_template(turns, tokenize=False).rpartition(_ANSWER)[2]
    special = {*tokenizer.get_added_vocab().values(), *tokenizer.all_special_ids} - {tokenizer.unk_token_id}
    ids = tokenizer.encode(after, add_special_tokens=False)
    if (end := next((id for id in ids if id in special and tokenizer.decode([id]).strip()), None)) is None:
        yield Result("note", "not checked: whether it stops, as its chat template ends a turn with no special token")
        return
    for text in request.prompts:
        asked = _chat_ids(tokenizer, [("user", text)])
        if (room := min(request.max_new_tokens, context_length(model) - len(asked))) < 1:
            continue
        inputs = torch.tensor([asked], device=model.device)
        options = {"attention_mask": torch.ones_like(inputs), "max_new_tokens": room, "do_sample": False}
        written = model.generate(input_ids=inputs, tokenizer=tokenizer, **options)[0, len(asked) :].tolist()
        if end in written[:-1]:
            token = tokenizer.convert_ids_to_tokens(end)
            hint = f"add {end} to eos_token_id in generation_config.json"
            yield Result("never-stops", f"ends its turn with {token}, but generation goes on", hint=hint)
            return
        if len(written) < room:
            return
    yield Result("note", f"not checked: whether it stops, as it ended no answer in {request.max_new_tokens} tokens")
