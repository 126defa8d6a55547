"""The findings that a spec can accept, since the statistics are true in spite of them."""

from releasebuild.formats.findings import Rule

EXTRA_COLUMN = Rule("extra-column", hint="datasets takes the columns from the start of the first file")
COLUMN_TYPE = Rule("column-type", hint="datasets takes the types from the start of the first file")
EMPTY_SPLIT = Rule("empty-split")
MISSING_COLUMN = Rule("missing-column", fatal=False)
SHORT_ROW = Rule("short-row", fatal=False)
DELIMITER = Rule("delimiter", fatal=False, hint="save it with commas, or set sep in the card's configs")
NO_SPLIT = Rule("no-split", fatal=False, hint="rename or exclude it, or name it in the card's configs")

NAMES = tuple(rule.name for rule in list(vars().values()) if isinstance(rule, Rule))
