"""Which files of the adapter and of its base go with the merged model."""

from __future__ import annotations

from contextlib import suppress

import releasebuild.api as rb
from releasebuild.api.wording import listing
from releasebuild.checkpoints.config import read_config
from releasebuild.checkpoints.discovery import Files
from releasebuild.conventions import model_files as names
from releasebuild.conventions.weight_files import ADAPTER, parse_name
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings import checksums
from releasebuild.formats.text.decoding import decode_text
from releasebuild.formats.text.front_matter import read_front_matter

_ABOUT_THE_FILES = (f"/{checksums.NAME}*", f"/{checksums.MODEL_SIGNATURE}")
_ONLY_OF_THE_ADAPTER = rb.Patterns([*_ABOUT_THE_FILES, f"/{names.CONFIG}", f"/{ADAPTER}.*"])
_ONLY_OF_THE_BASE = rb.Patterns([*_ABOUT_THE_FILES, "/README*", "/*_results.json"], ignore_case=True)
_TOKENIZER = rb.Patterns(f"/{name}" for name in (*names.TOKENIZER_FILES, *names.TOKENIZER_EXTRAS))
_VOCABULARY = rb.Patterns(f"/{name}" for name in names.VOCABULARIES)
_TEMPLATE = rb.Patterns(f"/{name}" for name in (*names.CHAT_TEMPLATE_FILES, names.CHAT_TEMPLATE_FOLDER))


def join_companions(ctx: rb.Context, adapter: Files, base: Files, merged: Files) -> Files:
    """The adapter's files win. A tokenizer or a chat template comes whole from one of the two, so no two mix."""
    ours = {name: file for name, file in adapter.items() if name not in merged and not _is_about_adapter(name, file)}
    for name, file in ours.items():
        if parse_name(name):
            hint = "if the model does not need them, leave the file out with exclude"
            raise rb.StepError("holds weights beside the adapter, which would not be merged", file=file, hint=hint)
    has_tokenizer = any(map(_VOCABULARY.matches, ours))
    settings = read_config(ours[names.TOKENIZER_CONFIG]) if names.TOKENIZER_CONFIG in ours else {}
    has_template = any(map(_TEMPLATE.matches, ours)) or "chat_template" in settings
    exports = _export_folders(base)
    theirs = {
        name: file
        for name, file in base.items()
        if not (_ONLY_OF_THE_BASE.matches(name) or name.startswith(exports) or ("/" not in name and parse_name(name)))
        and not (has_tokenizer and _TOKENIZER.matches(name))
        and not (has_template and _TEMPLATE.matches(name))
    }
    for owner, files, kept in (("adapter", adapter, ours), ("base", base, {**theirs, **ours})):
        if left_out := [name for name in files if name not in kept and name not in merged]:
            ctx.info(f"left out (belongs only to the {owner}): {listing(left_out, 20)}")
    return {**theirs, **ours}


def _is_about_adapter(name: str, file: rb.InputFile) -> bool:
    """PEFT writes a card, with which the Hub would take the merged model for an adapter."""
    if name.lower() == "readme.md":
        with suppress(FormatError):
            return read_front_matter(decode_text(file.path.read_bytes())).get("library_name") == "peft"
    return _ONLY_OF_THE_ADAPTER.matches(name)


def _export_folders(base: Files) -> tuple[str, ...]:
    """Such as `onnx/`: they hold the unmerged model. sentence-transformers numbers those of its further modules."""
    folders = {name.partition("/")[0] for name in base if "/" in name and (parse_name(name) or name.endswith(".xml"))}
    return tuple(f"{folder}/" for folder in folders if not (folder[0].isdigit() and "modules.json" in base))
