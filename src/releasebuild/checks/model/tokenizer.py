"""Whether the tokenizer fits the model, its chat template works, and generation stops where a turn ends."""

import re
from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checks.model.release import Findings, ModelFolder, ModelRelease, ModelRule
from releasebuild.conventions.model_config import as_list, as_table, stated_ids
from releasebuild.conventions.model_files import (
    ADAPTER_CONFIG,
    CONFIG,
    GENERATION_CONFIG,
    TOKENIZER_CONFIG,
    VOCABULARIES,
)
from releasebuild.conventions.tokenizers import NEEDS_MERGES, NEEDS_NO_VOCABULARY, added_token_ids, special_tokens

_TURN_MARKER = re.compile(r"\s*(<\|\w+\|>)")


class MissingVocabulary(ModelRule):
    """A `tokenizer_config.json` has no vocabulary beside it, or `vocab.json` lacks its `merges.txt`.

    transformers often loads such a tokenizer without a warning, and then turns every text into unknown tokens.
    """

    name = "missing-vocabulary"
    hint = "add all the files that the tokenizer's save_pretrained writes"

    def check_folder(self, folder: ModelFolder) -> Findings:
        if TOKENIZER_CONFIG not in folder.configs:
            return
        settings, config, file = folder.table(TOKENIZER_CONFIG), folder.config, folder.files[TOKENIZER_CONFIG]
        kind = str(settings.get("tokenizer_class") or config.get("tokenizer_class") or config.get("model_type"))
        found = list(filter(rb.Patterns(VOCABULARIES).matches, folder.files))
        if isinstance(code := settings.get("auto_map"), list) or "AutoTokenizer" in as_table(code):
            if not found:
                message = "not checked: the vocabulary, as the tokenizer has its own code"
                yield rb.Finding(message, file, severity="note")
        elif not found and not NEEDS_NO_VOCABULARY.fullmatch(kind):
            yield rb.Finding("has no vocabulary beside it, such as tokenizer.json or tokenizer.model", file)
        elif found == ["vocab.json"] and NEEDS_MERGES.fullmatch(kind) and "merges.txt" not in folder.files:
            yield rb.Finding("has vocab.json beside it, but this tokenizer also needs merges.txt", file)


class LargeTokenizer(ModelRule):
    """The tokenizer has more tokens than the embedding has rows, so some texts crash the model."""

    name = "large-tokenizer"
    severity = "warning"
    hint = "call resize_token_embeddings after adding tokens"

    def check_folder(self, folder: ModelFolder) -> Findings:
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


def _ids_out_of_range(release: ModelRelease) -> Iterator[tuple[rb.Finding, bool]]:
    """Each token id that a file states and the model lacks, and whether generation should stop at it."""
    for folder in release.folders:
        rows, vocabulary = folder.embedding_rows, folder.vocabulary
        added = added_token_ids(folder.table(TOKENIZER_CONFIG)).values()
        for name in (CONFIG, GENERATION_CONFIG) if folder.models else ():
            for key, ids in stated_ids(folder.table(name)).items():
                if rows and max(ids) >= rows:
                    message = f"its {key} is {max(ids)}, but the vocabulary of the model has only {rows} tokens"
                    is_used = key == "eos_token_id" and name == folder.generation_file and folder.generates_text
                    yield rb.Finding(message, folder.files[name]), is_used
                elif vocabulary and vocabulary.is_whole and max(ids) >= vocabulary.size and max(ids) not in added:
                    message = f"its {key} is {max(ids)}, but the tokenizer has only {vocabulary.size} tokens"
                    yield rb.Finding(message, folder.files[name]), False
    for gguf in release.gguf_files:
        for key, number in gguf.metadata.items():
            # Older converters write -1, as an unsigned number, for a token that the model does not have.
            if key.endswith("_token_id") and type(number) is int and 0 < gguf.token_count <= number != 2**32 - 1:
                message = f"its {key} is {number}, but the vocabulary has only {gguf.token_count} tokens"
                yield rb.Finding(message, gguf.file), key.endswith(".eos_token_id")


class EosOutOfRange(ModelRule):
    """The id that ends generation is beyond the vocabulary. The model can never write it, so it does not stop."""

    name = "eos-out-of-range"
    since = "0.3"
    hint = "set it to the id of the tokenizer's eos_token"

    def check(self, release: ModelRelease) -> Findings:
        return (finding for finding, is_stop in _ids_out_of_range(release) if is_stop)


class UnknownToken(ModelRule):
    """A special token or a token id, such as `pad_token_id`, is missing from the tokenizer or from the embedding."""

    name = "unknown-token"
    severity = "warning"
    since = "0.3"
    hint = "release this model's own config and tokenizer; after adding tokens, call resize_token_embeddings"

    def check(self, release: ModelRelease) -> Findings:
        yield from (finding for finding, is_stop in _ids_out_of_range(release) if not is_stop)
        yield from super().check(release)

    def check_folder(self, folder: ModelFolder) -> Findings:
        if not (vocabulary := folder.vocabulary):
            return
        if vocabulary.is_whole and vocabulary.unknown:
            message = f"lacks special tokens that its config names: {listing(vocabulary.unknown, 5)}"
            yield rb.Finding(message, vocabulary.file)
        rows = folder.embedding_rows
        # An adapter has its base's embedding, unless it saves one.
        if folder.base and ADAPTER_CONFIG in folder.files and not folder.models:
            saved = [t.shape[0] for each in folder.checkpoints for t in each.tensors.values() if t.shape]
            rows = folder.base.embedding_rows and max([folder.base.embedding_rows, *saved])
        named = special_tokens(folder.table(TOKENIZER_CONFIG), folder.table("special_tokens_map.json"))
        wanted = [named.get(key) for key in ("bos_token", "eos_token", "pad_token", "unk_token")]
        beyond = [token for token, number in vocabulary.ids if token in wanted and 0 < rows <= number]
        if beyond and not _has_known_embedding(folder):  # if it is known, large-tokenizer reports these
            message = f"has special tokens beyond the {rows} rows of the embedding: {listing(beyond)}"
            yield rb.Finding(message, vocabulary.file)


class InvalidChatTemplate(ModelRule):
    """A chat template is not valid Jinja, so every chat fails."""

    name = "invalid-chat-template"
    since = "0.3"
    hint = "correct the template, and try it with tokenizer.apply_chat_template"

    def check(self, release: ModelRelease) -> Findings:
        return (rb.Finding(trial.syntax_error, file) for file, trial in release.trials if trial.syntax_error)


class FailingChatTemplate(ModelRule):
    """The chat template fails on a plain chat, leaves out a message, or writes a byte order mark."""

    name = "failing-chat-template"
    severity = "warning"
    since = "0.3"
    hint = "try it with tokenizer.apply_chat_template"

    def check(self, release: ModelRelease) -> Findings:
        return (rb.Finding(trial.failure, file) for file, trial in release.trials if trial.failure)


class NoGenerationPrompt(ModelRule):
    """The chat template ignores `add_generation_prompt`.

    Without the start of the assistant's turn, the model may go on with the user's text. If that start is always
    there, training data ends with an empty turn.
    """

    name = "no-generation-prompt"
    severity = "warning"
    since = "0.3"
    hint = "write the start of the assistant's turn at the end, inside {% if add_generation_prompt %}"

    def check(self, release: ModelRelease) -> Findings:
        message = "the chat template gives the same text with and without add_generation_prompt"
        return (rb.Finding(message, file) for file, trial in release.trials if trial.ignores_generation_prompt)


class TurnDoesNotStop(ModelRule):
    """The token that ends a turn in the chat template is not an `eos_token_id`, so the model keeps writing.

    A base model that only carries a template for later tuning can ignore this finding.
    """

    name = "turn-does-not-stop"
    severity = "warning"
    since = "0.3"

    def check_folder(self, folder: ModelFolder) -> Findings:
        if not folder.trials or not (vocabulary := folder.vocabulary):
            return
        # An adapter generates with the settings of its base.
        if folder.generates_text or not folder.base:
            stops, where = folder.stop_ids, folder.generation_file
        else:
            stops, where = folder.base.stop_ids, "the base model"
        file, trial = folder.trials[0]
        texts = folder.table(GENERATION_CONFIG).get("stop_strings")
        if not (folder.generates_text or stops) or any(str(t) in trial.turn_ending for t in as_list(texts) or [texts]):
            return
        if vocabulary.turn_ending and not any(number in stops for _, number in vocabulary.turn_ending):
            (token, number), stated = vocabulary.turn_ending[0], stops or "not a number"
            message = f"the chat template ends a turn with {token}, but the eos_token_id of {where} is {stated}"
            yield rb.Finding(message, file, hint=f"set eos_token_id to {[*stops, number]} in {GENERATION_CONFIG}")
        elif not vocabulary.turn_ending and vocabulary.is_whole and (end := _TURN_MARKER.match(trial.turn_ending)):
            message = f"the chat template ends a turn with {end[1]}, which is not a token, so it cannot be an eos_token"
            yield rb.Finding(message, file, hint="the template may be another model's")
