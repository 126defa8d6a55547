"""Samples as `datasets` loads them: it forces all into the columns and types of the first few, or of the card."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from releasebuild.conventions import features
from releasebuild.formats.errors import LimitError
from releasebuild.formats.tar.contents import DECODERS, MAX_METADATA_SIZE, TOO_LARGE
from releasebuild.formats.tar.samples import group
from releasebuild.formats.tar.scanner import Member, Scanner

FIRST_SAMPLES = 5
"""How many set the types. They are the first of the last split's first shard."""

Feature: TypeAlias = "dict[str, Feature] | list[Feature] | str | None"
"""A type as JSON data: that of each field, that of the items, a scalar's name, or None where only null was seen."""

_TEXT, _BOOLEAN, _INTEGER, _FLOAT = "text", "true or false", "a whole number", "a fraction"
_NAMES = {str: _TEXT, bool: _BOOLEAN, int: _INTEGER, float: _FLOAT, list: "a list", dict: "an object"}
_CASTS: dict[str, Callable[[Any], Any]] = {_TEXT: str, _BOOLEAN: bool, _INTEGER: int, _FLOAT: float}
_ANYTHING = "anything"
_STATED = {"string": _TEXT, "large_string": _TEXT, "bool": _BOOLEAN, "int": _INTEGER, "float": _FLOAT}
_NEW = "has no column"
_INT64 = range(-(2**63), 2**63)


class UnloadableError(Exception):
    """Why `datasets` raises."""


class Misfit(NamedTuple):
    problem: str
    fatal: bool
    """Whether `datasets` raises. Otherwise it drops the value or changes it, without a word."""
    place: str = ""

    def __str__(self) -> str:
        return f"{self.place.removeprefix('.')} {self.problem}"


def decode_samples(scanner: Scanner) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each key, and the members by their extension as it is spelled. Media are not read, and stand as empty text."""

    def decode(member: Member) -> tuple[str, Any]:
        extension = member.name.rpartition("/")[2].partition(".")[2]
        if not (decoder := _decoder_for(extension)):
            return extension, ""
        if member.size > MAX_METADATA_SIZE:
            raise LimitError(f"{member} {TOO_LARGE}")
        data = scanner.read(member)
        try:
            return extension, decoder(data)
        except (ValueError, RecursionError) as error:
            raise UnloadableError(f"{member} cannot be decoded: {str(error)[:100]}") from None

    visible = (member for member in scanner if not member.name.rpartition("/")[2].startswith((".", "__")))
    return ((key, dict(members.values())) for key, members in group(visible, decode))


def _decoder_for(extension: str) -> Callable[[bytes], Any] | None:
    return DECODERS.get(extension.rpartition(".")[2].lower())


def stated_feature(entries: Any) -> Feature:
    """From the `features` of a card. What is no plain type, or is not decoded here, takes anything."""
    if not (stated := features.card_features(entries)):
        return _ANYTHING
    return {extension: _stated(kind) if _decoder_for(extension) else _ANYTHING for extension, kind in stated.items()}


def _stated(feature: features.Feature) -> Feature:
    match feature:
        case {"struct": dict(fields)}:
            return {name: _stated(field) for name, field in fields.items()}
        case {"list": item}:
            return [_stated(item)]
    return _STATED.get(str(feature).rstrip("0123456789"), _ANYTHING)


def feature_of_shard(scanner: Scanner) -> Feature:
    """The type of its first samples. Raises `UnloadableError`."""
    first = [sample for _, sample in islice(decode_samples(scanner), FIRST_SAMPLES)]
    if not first:
        raise UnloadableError("it holds no samples to take the columns from")
    if len(shapes := dict.fromkeys("+".join(sorted(sample)) for sample in first)) > 1:
        raise UnloadableError(f"the first samples differ in their members: {' and '.join(shapes)}")
    return infer_feature(first)


def altered_values(samples: Iterable[tuple[str, dict[str, Any]]], feature: Feature) -> Iterator[str]:
    """Each sample that would not load as it is. Raises `UnloadableError` at one that would not load at all."""
    for key, sample in samples:
        if not _is_unicode(key):
            raise UnloadableError(f"the name of sample {key} is not UTF-8")
        if misfit := find_misfit(sample, feature):
            if misfit.fatal:
                raise UnloadableError(f"in sample {key}, {misfit}")
            yield f"in sample {key}, {misfit}"


def infer_feature(first: Sequence[Any]) -> Feature:
    """The one type of these values. Raises `UnloadableError` if they have none."""
    return reduce(lambda feature, value: _merge(feature, _feature_of(value, ""), "", widen=False), first, None)


def _feature_of(value: Any, place: str) -> Feature:
    if isinstance(value, dict):
        return {name: _feature_of(field, f"{place}.{name}") for name, field in value.items()}
    if isinstance(value, list):
        item: Feature = None
        for each in value:
            item = _merge(item, _feature_of(each, f"{place}[]"), f"{place}[]", widen=True)
        return [item]
    return _NAMES.get(type(value))


def _merge(one: Feature, other: Feature, place: str, *, widen: bool) -> Feature:
    """Whole numbers go with fractions within a list, but not from one sample to the next."""
    if one is None or other is None or one == other:
        return other if one is None else one
    if isinstance(one, dict) and isinstance(other, dict):
        return {name: _merge(one.get(name), other.get(name), f"{place}.{name}", widen=widen) for name in one | other}
    if isinstance(one, list) and isinstance(other, list):
        return [_merge(one[0], other[0], f"{place}[]", widen=widen)]
    if widen and _FLOAT in (one, other) and all(each in (_FLOAT, _INTEGER, _BOOLEAN) for each in (one, other)):
        return _FLOAT
    raise UnloadableError(f"{place.removeprefix('.')} is both {_name(one)} and {_name(other)} in the first samples")


def find_misfit(value: Any, feature: Feature) -> Misfit | None:
    """The worst that becomes of a value which is forced into this type."""
    if value is None or feature == _ANYTHING:
        return None
    if feature == _TEXT and isinstance(value, str):
        return (
            None if _is_unicode(value) else Misfit("holds half a character, as after a cut inside an emoji", fatal=True)
        )
    if _NAMES[type(value)] == feature and (feature != _INTEGER or value in _INT64):
        return None
    if isinstance(value, dict) and isinstance(feature, dict):
        return _worst(
            (f".{name}", find_misfit(field, feature[name]) if name in feature else Misfit(_NEW, fatal=False))
            for name, field in value.items()
            if field is not None
        )
    if isinstance(value, list) and isinstance(feature, list):
        return _misfit_in_list(value, feature[0])
    return _misfit_in_cast(value, feature)


def _misfit_in_list(items: list[Any], feature: Feature) -> Misfit | None:
    """The items are cast only if the first needs it. Otherwise they go to Arrow as they are, which casts none."""
    misfit = _worst(("[]", find_misfit(item, feature)) for item in items)
    if misfit and misfit.problem != _NEW:
        first = next(item for item in items if item is not None)
        lacks_fields = isinstance(first, dict) and isinstance(feature, dict) and first.keys() != feature.keys()
        if not (lacks_fields or find_misfit(first, feature)):
            return misfit._replace(fatal=True)
    return misfit


def _misfit_in_cast(value: Any, feature: Feature) -> Misfit | None:
    problem = f"is {_NAMES[type(value)]}, but its column takes {_name(feature)}"
    if isinstance(feature, list) and isinstance(value, str | dict):  # it is taken apart
        inner = find_misfit(list(value), feature)
        return Misfit(problem, fatal=bool(inner and inner.fatal))
    if not isinstance(feature, str):
        return Misfit(problem, fatal=feature != {})
    try:
        cast = _CASTS[feature](value)
    except (ValueError, TypeError, OverflowError):
        return Misfit(problem, fatal=True)
    if feature == _INTEGER and cast not in _INT64:
        return Misfit("has more than 64 bits", fatal=True)
    return None if cast == value else Misfit(problem, fatal=False)


def _worst(inside: Iterable[tuple[str, Misfit | None]]) -> Misfit | None:
    found = [misfit._replace(place=place + misfit.place) for place, misfit in inside if misfit]
    return max(found, key=lambda misfit: misfit.fatal) if found else None


def _is_unicode(text: str) -> bool:
    return text.isascii() or not re.search(r"[\ud800-\udfff]", text)


def _name(feature: Feature) -> str:
    return "only null" if feature is None else feature if isinstance(feature, str) else _NAMES[type(feature)]
