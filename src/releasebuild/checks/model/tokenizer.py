"""Whether a tokenizer has its vocabulary, and fits the model."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import chain

import releasebuild.api as rb
from releasebuild.checks.model import rules
from releasebuild.checks.model.folder import CONFIG, Folder, as_list, as_table
from releasebuild.checks.model.model import models_in
from releasebuild.formats.findings import Finding

SETTINGS = "tokenizer_config.json"
VOCABULARIES = (
    *("tokenizer.json", "tokenizer.*.json", "tokenizer.model*", "tekken*.json", "*.tiktoken"),
    *("vocab*.json", "vocab*.txt", "*.model", "*.spm", "*.tokenizer", "byte_maps.json"),
)
"""Patterns of the files from which transformers takes a vocabulary."""

_BUILT_IN = re.compile(r"(byt5|canine|dia|esmc|perceiver|rag)(tokenizer(fast)?)?", re.IGNORECASE)
"""Tokenizers of bytes, characters or amino acids, and RAG's, whose two parts lie in subfolders."""
_NEEDS_MERGES = re.compile(r"(Bart|CLIP|CodeGen|Deberta|GPT2|GPTNeoX|Longformer|Qwen2|Roberta|Whisper)Tokenizer(Fast)?")


def missing_vocabulary(folder: Folder) -> Iterator[Finding | rules.Unchecked]:
    """transformers often loads such a tokenizer without a word, and then turns every text into unknown tokens."""
    if SETTINGS not in folder.documents:
        return
    settings, config, file = folder.table(SETTINGS), folder.table(CONFIG), folder.file(SETTINGS)
    kind = str(settings.get("tokenizer_class") or config.get("tokenizer_class") or config.get("model_type"))
    found = list(filter(rb.Patterns(VOCABULARIES).matches, folder.names))
    code = settings.get("auto_map")
    if isinstance(code, list) or "AutoTokenizer" in as_table(code):
        if not found:
            yield rules.Unchecked("the vocabulary, as the tokenizer has code of its own", file)
    elif not found and not _BUILT_IN.fullmatch(kind):
        yield rules.MISSING_VOCABULARY("has no vocabulary beside it, such as tokenizer.json or tokenizer.model", file)
    elif found == ["vocab.json"] and _NEEDS_MERGES.fullmatch(kind) and "merges.txt" not in folder.names:
        yield rules.MISSING_VOCABULARY("has vocab.json beside it, but this tokenizer also needs merges.txt", file)


def large_tokenizer(folder: Folder) -> Iterator[Finding | rules.Unchecked]:
    if not (names := [name for name in ("tokenizer.json", SETTINGS) if name in folder.documents]):
        return
    tokens, file = _count_tokens(folder), folder.file(names[0])
    for weights in folder.models:
        # As the config states them, since an embedding may be packed, or stored under the name of a tied weight.
        rows = max((rows for model in models_in(folder, weights) for _, _, rows in model.embeddings), default=0)
        if not rows:
            yield rules.Unchecked("the number of tokens, as no embedding was found to compare it with", file)
        elif tokens > rows and not (tokens == rows + 1 and _is_unused_mask(folder, rows)):
            yield rules.LARGE_TOKENIZER(f"has {tokens} tokens, but the embedding has only {rows} rows", file)


def _is_unused_mask(folder: Folder, number: int) -> bool:
    """Models that were tuned from BART leave out the row of its last token, which only pre-training uses."""
    added = folder.table("tokenizer.json").get("added_tokens")
    ids = [token.get("id") for token in map(as_table, as_list(added)) if token.get("content") == "<mask>"]
    is_mask = number in (*ids, folder.table("vocab.json").get("<mask>"))
    return is_mask and "MaskedLM" not in str(folder.table(CONFIG).get("architectures"))


def _count_tokens(folder: Folder) -> int:
    """One more than the largest id that the tokenizer can give."""
    if tokenizer := folder.table("tokenizer.json"):
        vocabulary, added = as_table(tokenizer.get("model")).get("vocab"), tokenizer.get("added_tokens")
        ids: Iterable[object] = chain(
            [len(vocabulary) - 1] if isinstance(vocabulary, list) else as_table(vocabulary).values(),
            (as_table(token).get("id") for token in as_list(added)),
        )
    else:
        added = as_table(folder.table(SETTINGS).get("added_tokens_decoder"))
        ids = chain(
            folder.table("vocab.json").values(),
            folder.table("added_tokens.json").values(),
            (int(number) for number in added if re.fullmatch("[0-9]{1,9}", number)),
            [_count_lines(folder, "vocab.txt") - 1],
        )
    return max((number for number in ids if type(number) is int), default=-1) + 1


def _count_lines(folder: Folder, name: str) -> int:
    if name not in folder.names:
        return 0
    with folder.inputs[posixpath.join(folder.path, name)].open() as lines:
        return sum(bool(line.rstrip(b"\r\n")) for line in lines)
