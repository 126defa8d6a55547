"""Small ZIP archives and ONNX models."""

import io
import zipfile


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def onnx_model(location, count):
    """A graph with one tensor of so many floats, kept in another file."""

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    entry = field(13, field(1, b"location") + field(2, location.encode()))
    tensor = bytes([1 << 3, count, 2 << 3, 1]) + entry + bytes([14 << 3, 1])
    return b"\x08\x09" + field(7, field(5, tensor)) + field(8, b"\x10\x11")
