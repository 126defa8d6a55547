"""How archives are named."""

from releasebuild.formats.compression.decompress import CODECS, Codec

_CODECS: dict[str, Codec | None] = {".tar": None} | {end: codec for codec in CODECS for end in codec.tar_suffixes}


def tar_suffix(name: str) -> str | None:
    """The ending that marks this name as an archive's, in lower case."""
    lowered = name.lower()
    return next((suffix for suffix in _CODECS if lowered.endswith(suffix)), None)


def stem_of(name: str) -> str:
    return name[: len(name) - len(tar_suffix(name) or "")]


def is_misnamed(name: str, codec: Codec | None) -> bool:
    """Whether the name promises another compression than the content has."""
    suffix = tar_suffix(name)
    return suffix is not None and _CODECS[suffix] is not codec
