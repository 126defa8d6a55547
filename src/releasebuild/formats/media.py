"""Decodes an image or a sound to its end, with Pillow or soundfile."""

import io
import re
import warnings
from typing import Literal, NamedTuple

from releasebuild.formats import images, sounds

Kind = Literal["image", "sound"]

KINDS: dict[str, Kind] = {
    **dict.fromkeys("apng bmp gif ico jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tga tif tiff webp".split(), "image"),  # noqa: SIM905
    **dict.fromkeys(sounds.SUFFIXES, "sound"),
}
"""By suffix."""

_NOT_DECODED = re.compile(rb"....ftyp|\x1aE\xdf\xa3|0&\xb2u|#!AMR|\xff[\xf0\xf1\xf8\xf9]", re.DOTALL)
"""MP4, WebM, WMA, AMR and AAC. `datasets` plays them with FFmpeg, but soundfile cannot."""
_SOUND = re.compile(rb"RIFF....WAVE|FORM....AIF|fLaC|OggS|ID3[\2-\4]", re.DOTALL)
_MP3_LENGTH = re.compile(rb"\0{4}(Xing|Info)\0{3}")
_CUT = re.compile(r"(?is)(SSND|Data Size) *: \d+ \(should be|^(?=.*Junk after the last page).*end-of-stream")
"""In libsndfile's log. It reads a cut AIFF, AU or Ogg file without an error."""
_MP3_PADDING = 2304


class Decoded(NamedTuple):
    problem: str | None = None
    rate: int | None = None
    """A sound's samples per second."""
    samples: int | None = None


def kind_of(data: bytes) -> Kind | None:
    """By the first bytes."""
    return "image" if images.format_of(data) or images.is_other_image(data) else "sound" if _SOUND.match(data) else None


def decode(kind: Kind, data: bytes) -> Decoded:
    if not data:
        return Decoded("is empty")
    return Decoded(_image_problem(data)) if kind == "image" else _decode_sound(data)


def _image_problem(data: bytes) -> str | None:
    from PIL import Image, ImageSequence, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(io.BytesIO(data)) as image:
                if image.format == "EPS":  # Pillow would run it as a program
                    return "is PostScript, not an image"
                image.draft(None, (1, 1))  # a JPEG is still read to its end, but gives fewer pixels
                # A camera's JPEG lists previews as further frames, and editors drop those.
                for frame in [image] if image.format == "MPO" else ImageSequence.Iterator(image):
                    frame.load()
    except UnidentifiedImageError:
        return "is not an image that Pillow can read"
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        return f"does not decode: {error}"
    return None


def _decode_sound(data: bytes) -> Decoded:
    import soundfile

    if _NOT_DECODED.match(data):
        return Decoded()
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            buffer, samples = bytearray(2 * sound.channels << 16), 0
            while count := sound.buffer_read_into(buffer, "int16"):
                samples += count
            if sound.format == "MP3":  # without that header, its length is only an estimate
                is_cut = samples + _MP3_PADDING < sound.frames and _MP3_LENGTH.search(data, 0, 1 << 20) is not None
            else:
                is_cut = samples < sound.frames < 2**62 or _CUT.search(sound.extra_info) is not None
            is_cut = is_cut or sounds.is_cut_wav(data, len(data))
            return Decoded("is cut short" if is_cut else None, sound.samplerate, samples)
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        return Decoded(None if "unimplemented" in cause else f"does not decode: {cause}")
