"""Whether a tokenizer has its vocabulary, and fits the model."""

from collections.abc import Iterator
from typing import NamedTuple

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.model.release import ModelFolder, ModelRelease, ModelRule
from releasebuild.conventions.model_config import as_table, stated_ids
from releasebuild.conventions.model_files import (
    ADAPTER_CONFIG,
    CONFIG,
    GENERATION_CONFIG,
    TOKENIZER_CONFIG,
    VOCABULARIES,
)
from releasebuild.conventions.tokenizers import NEEDS_MERGES, NEEDS_NO_VOCABULARY, added_token_ids, special_tokens


class MissingVocabulary(ModelRule):
    """A `tokenizer_config.json` has no vocabulary beside it, or `vocab.json` lacks its `merges.txt`.

    transformers often loads such a tokenizer without a warning, and then turns every text into unknown tokens.
    """

    name = "missing-vocabulary"
    hint = "add all the files that the tokenizer's save_pretrained writes"

    def check_folder(self, folder: ModelFolder) -> Iterator[rb.Finding]:
        if TOKENIZER_CONFIG not in folder.configs:
            return
        settings, config, file = folder.table(TOKENIZER_CONFIG), folder.table(CONFIG), folder.files[TOKENIZER_CONFIG]
        kind = str(settings.get("tokenizer_class") or config.get("tokenizer_class") or config.get("model_type"))
        found = list(filter(rb.Patterns(VOCABULARIES).matches, folder.files))
        if isinstance(code := settings.get("auto_map"), list) or "AutoTokenizer" in as_table(code):
            if not found:
                yield rb.Finding(
                    "not checked: the vocabulary, as the tokenizer has its own code", file, severity="note"
                )
        elif not found and not NEEDS_NO_VOCABULARY.fullmatch(kind):
            yield rb.Finding("has no vocabulary beside it, such as tokenizer.json or tokenizer.model", file)
        elif found == ["vocab.json"] and NEEDS_MERGES.fullmatch(kind) and "merges.txt" not in folder.files:
            yield rb.Finding("has vocab.json beside it, but this tokenizer also needs merges.txt", file)


class LargeTokenizer(ModelRule):
    """The tokenizer has more tokens than the embedding has rows, so some texts crash the model."""

    name = "large-tokenizer"
    severity = "warning"
    hint = "call resize_token_embeddings after adding tokens"

    def check_folder(self, folder: ModelFolder) -> Iterator[rb.Finding]:
        if not (vocabulary := folder.vocabulary) or not folder.models:
            return
        tokens, rows = vocabulary.size, folder.embedding_rows
        # Models that were tuned from BART leave out the row of its last token, which only pre-training uses.
        is_spare = dict(vocabulary.ids).get("<mask>") == tokens - 1 and "MaskedLM" not in folder.class_name
        if not _has_known_embedding(folder):
            yield rb.Finding("not checked: its size, as no embedding was found", vocabulary.file, severity="note")
        elif tokens - is_spare > rows:
            yield rb.Finding(f"has {tokens} tokens, but the embedding has only {rows} rows", vocabulary.file)


def _has_known_embedding(folder: ModelFolder) -> bool:
    return any(any(model.embeddings) for weights in folder.models for model in weights.known_models)


class StatedId(NamedTuple):
    """A token id that a file states, and that the model lacks."""

    finding: rb.Finding
    breaks_generation: bool


def _ids_out_of_range(release: ModelRelease) -> Iterator[StatedId]:
    for folder in release.folders:
        rows, vocabulary = folder.embedding_rows, folder.vocabulary
        added = added_token_ids(folder.table(TOKENIZER_CONFIG)).values()
        for name in (CONFIG, GENERATION_CONFIG) if folder.models else ():
            for key, ids in stated_ids(folder.table(name)).items():
                if rows and max(ids) >= rows:
                    message = f"its {key} is {max(ids)}, but the vocabulary of the model has only {rows} tokens"
                    is_used = key == "eos_token_id" and name == folder.generation_file and folder.generates_text
                    yield StatedId(rb.Finding(message, folder.files[name]), is_used)
                elif vocabulary and vocabulary.is_whole and max(ids) >= vocabulary.size and max(ids) not in added:
                    message = f"its {key} is {max(ids)}, but the tokenizer has only {vocabulary.size} tokens"
                    yield StatedId(rb.Finding(message, folder.files[name]), False)
    for gguf in release.gguf_files:
        for key, number in gguf.metadata.items():
            # Older converters write -1, as an unsigned number, for a token that the model does not have.
            if key.endswith("_token_id") and type(number) is int and 0 < gguf.token_count <= number != 2**32 - 1:
                message = f"its {key} is {number}, but the vocabulary has only {gguf.token_count} tokens"
                yield StatedId(rb.Finding(message, gguf.file), key.endswith(".eos_token_id"))


class EosOutOfRange(ModelRule):
    """The id that ends generation is beyond the vocabulary. The model can never write it, so it does not stop."""

    name = "eos-out-of-range"
    since = "0.3"
    hint = "set it to the id of the tokenizer's eos_token"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        return (each.finding for each in _ids_out_of_range(release) if each.breaks_generation)


class UnknownToken(ModelRule):
    """A special token or a token id, such as `pad_token_id`, is missing from the tokenizer or from the embedding."""

    name = "unknown-token"
    severity = "warning"
    since = "0.3"
    hint = "the config may be another model's; after adding tokens, call resize_token_embeddings and save both"

    def check(self, release: ModelRelease) -> Iterator[rb.Finding]:
        yield from (each.finding for each in _ids_out_of_range(release) if not each.breaks_generation)
        yield from super().check(release)

    def check_folder(self, folder: ModelFolder) -> Iterator[rb.Finding]:
        if not (vocabulary := folder.vocabulary):
            return
        if vocabulary.is_whole and vocabulary.unknown:
            yield rb.Finding(
                f"lacks special tokens that its config names: {listing(vocabulary.unknown, 5)}", vocabulary.file
            )
        rows = folder.embedding_rows
        # An adapter has its base's embedding, unless it saves one.
        if folder.base and ADAPTER_CONFIG in folder.files and not folder.models:
            longest = max(
                (t.shape[0] for each in folder.checkpoints for t in each.tensors.values() if t.shape), default=0
            )
            rows = folder.base.embedding_rows and max(folder.base.embedding_rows, longest)
        named = special_tokens(folder.table(TOKENIZER_CONFIG), folder.table("special_tokens_map.json"))
        wanted = [named.get(key) for key in ("bos_token", "eos_token", "pad_token", "unk_token")]
        beyond = [token for token, number in vocabulary.ids if token in wanted and 0 < rows <= number]
        if beyond and not _has_known_embedding(folder):  # if it is known, large-tokenizer reports these
            yield rb.Finding(
                f"has special tokens beyond the {rows} rows of the embedding: {listing(beyond)}", vocabulary.file
            )
