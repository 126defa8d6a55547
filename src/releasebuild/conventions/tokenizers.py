"""What the files of a transformers tokenizer say about it."""

import re
from collections.abc import Iterable
from itertools import chain

from releasebuild.conventions.model_config import Config, as_list, as_table

NEEDS_NO_VOCABULARY = re.compile(r"(byt5|canine|dia|esmc|perceiver|rag)(tokenizer(fast)?)?", re.IGNORECASE)
"""Tokenizers of bytes, characters or amino acids, and RAG's, whose two parts are in subfolders."""
NEEDS_MERGES = re.compile(r"(Bart|CLIP|CodeGen|Deberta|GPT2|GPTNeoX|Longformer|Qwen2|Roberta|Whisper)Tokenizer(Fast)?")


def token_ids(documents: Config, lines: Iterable[str]) -> dict[str, int]:
    """Each token's id, from a folder's JSON files by name, and the lines of its `vocab.txt`."""
    pairs: Iterable[tuple[object, object]]
    if tokenizer := as_table(documents.get("tokenizer.json")):
        vocabulary = as_table(tokenizer.get("model")).get("vocab")
        pieces = ((next(iter(as_list(piece)), None), number) for number, piece in enumerate(as_list(vocabulary)))
        added = ((t.get("content"), t.get("id")) for t in map(as_table, as_list(tokenizer.get("added_tokens"))))
        pairs = chain(as_table(vocabulary).items(), pieces, added)
    else:
        pairs = chain(
            ((line, number) for number, line in enumerate(filter(None, lines))),
            as_table(documents.get("vocab.json")).items(),
            as_table(documents.get("added_tokens.json")).items(),
            added_token_ids(as_table(documents.get("tokenizer_config.json"))).items(),
        )
    return {str(token): number for token, number in pairs if type(number) is int}


def added_token_ids(tokenizer_config: Config) -> dict[str, int]:
    added = as_table(tokenizer_config.get("added_tokens_decoder"))
    return {str(as_table(token).get("content")): int(n) for n, token in added.items() if re.fullmatch("[0-9]{1,9}", n)}


def listed_special_tokens(*configs: Config) -> list[str]:
    """Those that have no key of their own."""
    lists = (config.get(key) for config in configs for key in ("additional_special_tokens", "extra_special_tokens"))
    return sorted({str(as_table(token).get("content", token)) for tokens in lists for token in as_list(tokens)})


def special_tokens(tokenizer_config: Config, special_tokens_map: Config) -> dict[str, str]:
    """The text of `eos_token` and the like. The older `special_tokens_map.json` wins only in an older tokenizer."""
    is_older = "added_tokens_decoder" not in tokenizer_config
    named = {**tokenizer_config, **as_table(tokenizer_config.get("extra_special_tokens"))}
    named |= special_tokens_map if is_older else {}
    texts = {key: as_table(value).get("content", value) for key, value in named.items() if key.endswith("_token")}
    return {key: text for key, text in texts.items() if text and isinstance(text, str)}
