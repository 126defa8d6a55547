"""The rows of a table, or the samples of a shard, as Python values for people to look at."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import shortened
from releasebuild.conventions.data_files import ROW_FORMATS, card_delimiter, own_format
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.sample_reader import Sample, read_samples
from releasebuild.formats.text.credentials import mask_credentials
from releasebuild.formats.text.json_syntax import parse_json

Record = dict[str, Any]

_TEXT = ("txt", "text", "cls", "cls2", "id", "index", "inx", "caption", "transcript")


def is_table(name: str) -> bool:
    return own_format(name) in ROW_FORMATS


def read_tables(file: rb.InputFile, settings: Mapping[str, Any]) -> Iterator[Any]:
    """Arrow batches, with classes by name. `settings` are those of the file's config in the card."""
    try:
        from releasebuild.data.rows.arrays import with_class_names
        from releasebuild.data.rows.reader import read_batches
    except ModuleNotFoundError as error:
        raise FormatError(f"needs {error.name}", "pip install 'releasebuild[tables]'") from None
    with file.open() as stream:
        delimiter, field = card_delimiter(settings, file), settings.get("field")
        batches = read_batches(stream, file.name, delimiter=delimiter, field=field, note=lambda _: None)
        yield from map(with_class_names, batches)


def read_records(file: rb.InputFile, settings: Mapping[str, Any] = {}) -> Iterator[Record]:
    """Raises `FormatError`."""
    if not is_table(file.name):
        yield from map(decode_sample, read_samples(file))
        return
    for batch in read_tables(file, settings):
        from releasebuild.data.rows.arrays import python_rows

        for start in range(0, len(batch), 256):
            yield from python_rows(batch.slice(start, 256))


def decode_sample(sample: Sample) -> Record:
    """Text members become text, and the fields of a JSON member become columns such as `json.label`."""
    record: Record = {}
    for name, value in sample.items():
        suffix = name.rpartition(".")[2]
        if suffix == "json":
            with suppress(FormatError):
                value = parse_json(value)
        value = value.decode(errors="replace").strip() if suffix in _TEXT else value
        record |= {f"{name}.{key}": field for key, field in value.items()} if isinstance(value, dict) else {name: value}
    return record


def as_text(value: object, most: int) -> str:
    """Secrets are masked before the text is cut, since half a token would not be recognised."""
    return shortened(mask_credentials(plain_text(value)[: most + 2000]), most)


def unless_secret(name: str, value: Any) -> Any:
    """Some secrets are known only by the name of their field, such as `WANDB_API_KEY`."""
    if not isinstance(value, str) or mask_credentials(start := value[:100]) != start:
        return value
    return value if mask_credentials(f"{name}: {start}").endswith(start) else "[secret]"


def plain_text(value: object) -> str:
    if isinstance(value, str | bytes):
        return _stand_in(value)
    return json.dumps(value, ensure_ascii=False, default=_stand_in)


def _stand_in(value: object) -> str:
    return f"({rb.format_size(len(value))})" if isinstance(value, bytes) else str(value)
