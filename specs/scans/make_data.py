"""Write made-up scans into the current folder: `images/` with a folder for each class, and `scans.csv`."""

import csv
import hashlib
import struct
import zlib
from pathlib import Path

CLASSES = ["cyst", "healthy", "nodule"]
PATIENTS = 40
SCANS_PER_PATIENT = 3
SIDE = 32


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def noise_png(seed: str) -> bytes:
    rows = b"".join(b"\0" + hashlib.shake_128(f"{seed} {row}".encode()).digest(SIDE) for row in range(SIDE))
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")


def main() -> None:
    with open("scans.csv", "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "patient", "view"])
        for number in range(PATIENTS * SCANS_PER_PATIENT):
            path = Path("images", CLASSES[number % 7 % len(CLASSES)], f"{number:04}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(noise_png(path.name))
            table.writerow([path.name, f"p{number // SCANS_PER_PATIENT:02}", "side" if number % 2 else "front"])


if __name__ == "__main__":
    main()
