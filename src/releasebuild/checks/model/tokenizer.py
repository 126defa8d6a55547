"""Whether a tokenizer has its vocabulary, and fits the model."""

from collections.abc import Iterator

import releasebuild.api as rb
from releasebuild.checks.model.release import ModelFolder, ModelRule
from releasebuild.conventions.model_config import as_table
from releasebuild.conventions.model_files import CONFIG, TOKENIZER_CONFIG, VOCABULARIES
from releasebuild.conventions.tokenizers import NEEDS_MERGES, NEEDS_NO_VOCABULARY, token_ids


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
        if not (
            files := [folder.files[name] for name in ("tokenizer.json", TOKENIZER_CONFIG) if name in folder.configs]
        ):
            return
        text = file.path.read_text("utf-8", "replace") if (file := folder.files.get("vocab.txt")) else ""
        ids = token_ids(folder.configs, text.split("\n"))
        tokens = max(ids.values(), default=-1) + 1
        # Models that were tuned from BART leave out the row of its last token, which only pre-training uses.
        is_spare = ids.get("<mask>") == tokens - 1 and "MaskedLM" not in str(folder.table(CONFIG).get("architectures"))
        for weights in folder.models:
            # As the config states them, since an embedding may be packed, or stored under the name of a tied weight.
            rows = max((rows for model in weights.known_models for _, _, rows in model.embeddings), default=0)
            if not rows:
                yield rb.Finding("not checked: its size, as no embedding was found", files[0], severity="note")
            elif tokens - is_spare > rows:
                yield rb.Finding(f"has {tokens} tokens, but the embedding has only {rows} rows", files[0])
