"""CSV with the types that `datasets` gives it. pandas guesses them anew for every 10,000 rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from tempfile import SpooledTemporaryFile

import pyarrow as pa
import pyarrow.compute as pc

from releasebuild.data.rows.csv_rows import CHUNK_ROWS
from releasebuild.formats.errors import Flaw

_MOST_IN_MEMORY = 16 * 1024**2
_MISSING = r"^(|#N/A|#N/A N/A|#NA|-?1\.#IND|-?1\.#QNAN|-?NaN|-?nan|<NA>|N/A|NA|NULL|None|n/a|null)$"
_INTEGER = r"^[ \t]*[-+]?\d+[ \t]*$"
_FLOAT = r"(?i)^[ \t]*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)[ \t]*$"
_BOOLEAN = "(?i)^(true|false)$"


def typed_batches(batches: Iterator[pa.Table], note: Callable[[Flaw], object]) -> Iterator[pa.Table]:
    """Only columns that may be numbers or booleans are held until their type is known. Long texts wait on disk."""
    for first in batches:
        undecided: dict[str, list[pa.Array]] = {name: [] for name in first.column_names}
        with SpooledTemporaryFile(_MOST_IN_MEMORY) as spool:
            rows = 0
            with pa.ipc.new_stream(spool, first.schema) as writer:
                for batch in chain([first], batches):
                    cells = [pc.if_else(pc.match_substring_regex(column, _MISSING), None, column) for column in batch]
                    writer.write_table(texts := pa.table(cells, schema=first.schema))
                    undecided = {n: held + texts[n].chunks for n, held in undecided.items() if not _is_text(texts[n])}
                    if (rows := rows + len(batch)) == CHUNK_ROWS:
                        break
            if not rows:
                yield pa.table({})
                return
            typed = {name: _typed(name, pa.concat_arrays(held), note) for name, held in undecided.items()}
            spool.seek(start := 0)
            for texts in pa.ipc.open_stream(spool):
                names = texts.schema.names
                yield pa.table({n: typed[n].slice(start, len(texts)) if n in typed else texts[n] for n in names})
                start += len(texts)


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(texts, pattern)).as_py() is not False


def _is_text(texts: pa.Array) -> bool:
    return not (_all_match(texts, _FLOAT) or _all_match(texts, _BOOLEAN))


def _typed(name: str, texts: pa.Array, note: Callable[[Flaw], object]) -> pa.Array:
    if not _all_match(texts, _FLOAT):
        return texts.cast(pa.bool_()) if _all_match(texts, _BOOLEAN) else texts
    numbers = pc.utf8_ltrim(pc.utf8_trim_whitespace(texts), "+")
    if not _all_match(texts, _INTEGER):
        return numbers.cast(pa.float64())
    with suppress(pa.ArrowInvalid):
        integers = numbers.cast(pa.int64())
        return integers.cast(pa.float64(), safe=False) if integers.null_count else integers
    with suppress(pa.ArrowInvalid):
        return texts if (unsigned := numbers.cast(pa.uint64())).null_count else unsigned
    if not all(-(2**63) <= Decimal(text) < 2**64 for text in numbers.drop_null().to_pylist()):
        message = f"its column {name} has integers beyond 64 bits, which datasets cannot load"
        note(Flaw("unsupported-type", message, "write them as strings, in Parquet or JSON Lines"))
    return texts
