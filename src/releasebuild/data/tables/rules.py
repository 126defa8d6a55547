"""The findings that a spec can accept, since the statistics are true in spite of them."""

from releasebuild.formats.findings import Rule

_WHENCE = "from the features in the card, or else from the start of the first file"

EXTRA_COLUMN = Rule("extra-column", hint=f"datasets takes the columns {_WHENCE}")
COLUMN_TYPE = Rule("column-type", hint=f"datasets takes the types {_WHENCE}")
UNSUPPORTED_TYPE = Rule("unsupported-type")
CLASS_NAMES = Rule("class-names", hint="cast every split to one ClassLabel, and write the files again")
JSON_LAYOUT = Rule("json-layout")
STALE_CARD = Rule("stale-card", hint="datasets refuses to load it so: correct the splits there, or leave them out")
EMPTY_TABLE = Rule("empty-table", hint="remove it")
EMPTY_SPLIT = Rule("empty-split")
MISSING_COLUMN = Rule("missing-column", fatal=False)
SHORT_ROW = Rule("short-row", fatal=False)
DELIMITER = Rule("delimiter", fatal=False, hint="save it with commas, or set sep in the card's configs")
NO_SPLIT = Rule("no-split", fatal=False, hint="rename or exclude it, or name it in the card's configs")

NAMES = tuple(rule.name for rule in list(vars().values()) if isinstance(rule, Rule))
