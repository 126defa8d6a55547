"""The JSON-LD of Croissant 1.1: a file object for each file, and a record set for each split."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

import releasebuild.api as rb
from releasebuild.data.croissant.layout import TAR, CroissantLayout, media_type
from releasebuild.formats.errors import FormatError
from releasebuild.formats.tar.samples import split_name
from releasebuild.formats.tar.scanner import Scanner

Node = dict[str, Any]

_TERMS = (
    "arrayShape citeAs column containedIn equivalentProperty extract field fileObject fileProperty fileSet format "
    "includes isArray isLiveDataset jsonPath key md5 parentField path recordSet references regex repeated replace "
    "samplingRate separator source subField transform"
)
CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "dct": "http://purl.org/dc/terms/",
    "prov": "http://www.w3.org/ns/prov#",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "sc": "https://schema.org/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "description": {"@container": "@language"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "name": {"@container": "@language"},
    **{term: f"cr:{term}" for term in _TERMS.split()},
}

_MEMBER_TYPES = {
    **dict.fromkeys(("jpg", "jpeg"), "image/jpeg"),
    **{suffix: f"image/{suffix}" for suffix in ("png", "webp", "gif", "bmp", "tiff")},
    **{suffix: f"audio/{suffix}" for suffix in ("wav", "flac", "ogg", "opus")},
    "mp3": "audio/mpeg",
    "mp4": "video/mp4",
    "webm": "video/webm",
    "json": "application/json",
    **dict.fromkeys(("txt", "cls"), "text/plain"),
}
_ITEMS = "[*]"
_CONTENT_TYPES = {"image": "sc:ImageObject", "audio": "sc:AudioObject", "video": "sc:VideoObject"}


def describe_data(ctx: rb.Context, layout: CroissantLayout) -> Node:
    """What is read from the files is kept in the lock, so a new version needs none of them."""
    paths = sorted({path for members in layout.splits.values() for path in members})
    distribution = [
        _node("cr:FileObject", _id(path), path)
        | {"contentUrl": path, "contentSize": f"{file.size} B", "encodingFormat": media_type(path)}
        | {"sha256": ctx.digest(file)}
        for path in paths
        for file in [layout.files[path]]
    ]
    items = [[layout.files[path] for path in members] for members in layout.splits.values()]
    record_sets: list[Node] = []
    for (split, members), found in zip(
        layout.splits.items(), ctx.learn("fields", items, partial(ctx.map, read_fields)), strict=True
    ):
        describe = _describe_shards if media_type(members[0]) == TAR else _describe_tables
        for node in describe(split, members, dict(found)):
            (record_sets if node["@type"] == "cr:RecordSet" else distribution).append(node)
    return {"distribution": distribution, "recordSet": record_sets}


def read_fields(task: rb.Task, files: list[rb.InputFile]) -> list[tuple[str, Any]]:
    """The columns of a split's tables, or the suffixes of its shards' members."""
    for file in files:
        if file.name.lower().endswith((".zst", ".tzst") if media_type(file.name) == TAR else (".zst", ".xz", ".bz2")):
            raise rb.StepError("is compressed in a way that mlcroissant cannot read", file=file, hint="use gzip")
    if media_type(files[0].name) != TAR:
        from releasebuild.data.croissant.columns import read_columns  # shards need no pyarrow

        return list(read_columns(task, files).items())
    suffixes = set()
    for file in files:
        with rb.blame(file, FormatError), file.open() as stream:
            names = (member.name for member in Scanner(stream, task.progress) if member.kind == "file")
            suffixes |= {parts[1].rpartition(".")[2] for parts in map(split_name, names) if parts}
    if not (suffixes := suffixes - {""}):
        raise rb.StepError("holds no samples", file=files[0])
    return [(suffix, None) for suffix in sorted(suffixes)]


def _describe_tables(split: str, paths: Sequence[str], columns: Mapping[str, Any]) -> Iterator[Node]:
    source = {"fileObject": {"@id": _id(paths[0])}}
    if len(paths) > 1:
        # A pattern such as `train-*` could also match a file that is no input.
        files = {"encodingFormat": media_type(paths[0]), "includes": list(map(glob.escape, paths))}
        yield _node("cr:FileSet", f"{_id(split)}-files", f"{split} files") | files
        source = {"fileSet": {"@id": f"{_id(split)}-files"}}
    fields = [_field(_id(split), name, of, source | {"extract": {"column": name}}) for name, of in columns.items()]
    yield _node("cr:RecordSet", _id(split), split) | {"field": fields}


def _field(parent: str, name: str, column: Mapping[str, Any], source: Node, path: Sequence[str] = ()) -> Node:
    """`path` holds the steps of JSONPath from the table's column to this field."""
    node = _node("cr:Field", own := f"{parent}/{quote(name, safe='')}", name)
    if lists := column.get("lists", 0):
        node |= {"isArray": True, "arrayShape": "-1"}
    inside = [*path, *[_ITEMS] * lists]
    if "fields" in column:
        fields = column["fields"].items()
        return node | {"subField": [_field(own, key, of, source, [*inside, _json_path(key)]) for key, of in fields]}
    steps = [*inside, column["path"]] if "path" in column else list(path)
    if _ITEMS in steps:
        steps.remove(_ITEMS)  # mlcroissant goes into the outermost list by itself
    transform = {"transform": [{"jsonPath": step} for step in steps]} if steps else {}
    return node | {"dataType": column["type"], "source": source | transform}


def _describe_shards(split: str, paths: Sequence[str], suffixes: Mapping[str, None]) -> Iterator[Node]:
    """mlcroissant cannot join more than two sets of files, so each suffix has its own record set, with the key."""
    for suffix in suffixes:
        name, format_ = f"{split}/{suffix}", _MEMBER_TYPES.get(suffix.lower(), "application/octet-stream")
        files = {"containedIn": [{"@id": _id(path)} for path in paths], "includes": f"*.{glob.escape(suffix)}"}
        yield _node("cr:FileSet", f"{_id(name)}-files", f"{name} files") | files | {"encodingFormat": format_}
        parts = {
            "key": ("sc:Text", "fullpath", {"transform": {"regex": r"^((?:.*/)?[^.]*)"}}),
            "name": ("sc:Text", "fullpath", {}),
            "content": (_CONTENT_TYPES.get(format_.partition("/")[0], "sc:Text"), "content", {}),
        }
        source = {"fileSet": {"@id": f"{_id(name)}-files"}}
        fields = [
            _field(_id(name), part, {"type": kind}, source | {"extract": {"fileProperty": what}} | more)
            for part, (kind, what, more) in parts.items()
        ]
        yield _node("cr:RecordSet", _id(name), name) | {"field": fields}


def _node(kind: str, id_: str, name: str) -> Node:
    return {"@type": kind, "@id": id_, "name": name}


def _id(name: str) -> str:
    return quote(name, errors="surrogateescape")


def _json_path(key: str) -> str:
    if re.fullmatch(r"[a-zA-Z_]\w*", key, re.ASCII) and key != "where":
        return key
    return "'" + re.sub(r"(['\\])", r"\\\1", key) + "'"
