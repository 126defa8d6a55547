"""The values of a sample row as the page shows them: text, thumbnails and clips."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from markupsafe import Markup

from releasebuild.data.records import Record, as_text, plain_text, unless_secret

_MOST_COLUMNS = 12
_LONGEST_TEXT = 400
_THUMBNAIL = (224, 160)
_CLIP_SECONDS, _CLIP_RATE = 5, 8000


class Cell(NamedTuple):
    column: str
    kind: str
    text: str
    source: str = ""
    """The `data:` URL of an image or a sound."""


def cells_of(row: Record) -> list[Cell]:
    cells = [_cell(as_text(column, 60), value) for column, value in list(row.items())[:_MOST_COLUMNS]]
    return sorted(cells, key=lambda cell: cell.kind == "text")


def page_bytes(cells: Iterable[Cell]) -> int:
    """The most that they can add to the page. Escaping can make a text five times as long."""
    return sum(5 * len(cell.column + cell.text) + len(cell.source) for cell in cells)


def media_bytes(value: Any) -> bytes | None:
    """`datasets` stores an image or a sound as a struct with its bytes and its path."""
    data = value.get("bytes") if isinstance(value, dict) else value
    return data if isinstance(data, bytes) else None


def chat_text(value: Any) -> str | None:
    """A conversation, with a line for each message."""
    lines = []
    for turn in value if isinstance(value, list) else ():
        role = next((key for key in ("role", "from") if key in turn), None) if isinstance(turn, dict) else None
        if role is None:
            return None
        said = (each for key, each in turn.items() if key != role and each is not None)
        lines.append(" ".join([f"{turn[role]}:", *map(plain_text, said)]))
    return "\n".join(lines) or None


def _cell(column: str, value: Any) -> Cell:
    if (data := media_bytes(value)) is not None:
        for kind, mime, encode in (("image", "image/jpeg", _thumbnail), ("audio", "audio/wav", _clip)):
            with suppress(Exception):  # a decoder raises all kinds of error on what is not its format
                source = Markup(f"data:{mime};base64,{base64.b64encode(encode(data)).decode()}")
                return Cell(column, kind, column, source)
    return Cell(column, "text", as_text(chat_text(value) or unless_secret(column, value), _LONGEST_TEXT))


def _thumbnail(data: bytes) -> bytes:
    """Only the pixels are kept, so no metadata reaches the page."""
    from PIL import Image, ImageOps

    # Pillow would hand other formats, such as EPS, to a program.
    with Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")) as image:
        image.draft("RGB", _THUMBNAIL)
        small = ImageOps.contain(ImageOps.exif_transpose(image).convert("RGBA"), _THUMBNAIL)
    small = Image.alpha_composite(Image.new("RGBA", small.size, "white"), small).convert("RGB")
    small.info.clear()
    small.save(encoded := io.BytesIO(), "JPEG", quality=75)
    return encoded.getvalue()


def _clip(data: bytes) -> bytes:
    import soundfile

    with soundfile.SoundFile(io.BytesIO(data)) as sound:
        step = max(sound.samplerate // _CLIP_RATE, 1)
        mono = sound.read(min(_CLIP_SECONDS * sound.samplerate, 1 << 20), always_2d=True).mean(axis=1)
        fewer = mono[: len(mono) // step * step].reshape(-1, step).mean(axis=1)
        soundfile.write(encoded := io.BytesIO(), fewer, sound.samplerate // step, "PCM_16", format="WAV")
    return encoded.getvalue()
