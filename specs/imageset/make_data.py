"""Write a small made-up image set into the current folder: one tar per class in `imageset/`, and `words.tsv`."""

import hashlib
import io
import tarfile
from pathlib import Path

CLASSES = {"n001": ("circle, disc", 12), "n002": ("square", 8), "n003": ("heptagon", 2)}


def main() -> None:
    Path("imageset").mkdir(exist_ok=True)
    Path("words.tsv").write_text("".join(f"{stem}\t{name}\n" for stem, (name, _) in CLASSES.items()))
    for stem, (name, count) in CLASSES.items():
        files = {"NOTES": f"Noise that stands for: {name}\n".encode()}
        for number in range(count):
            pixels = hashlib.shake_128(f"{stem} {number}".encode()).digest(32 * 32)
            files[f"{stem}_{number}.pgm"] = b"P5 32 32 255\n" + pixels
        with tarfile.open(f"imageset/{stem}.tar", "w", format=tarfile.GNU_FORMAT) as tar:
            for member, data in files.items():
                info = tarfile.TarInfo(member)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))


if __name__ == "__main__":
    main()
