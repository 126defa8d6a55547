"""The rules of `data-check`. `base` has what they share."""

GATES = ("data-check",)
FAMILIES = ("media", "overlap", "tables")
