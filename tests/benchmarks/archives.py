"""Archives of real fp32 weights, and of so much text that start-up does not decide."""

import shutil
import sysconfig
from pathlib import Path

from huggingface_hub import hf_hub_download
from jobs import packed_size, packing, race
from report import Remark

MODELS = ["google-t5/t5-small", "sentence-transformers/all-MiniLM-L6-v2"]
TEXT_SIZE = 100_000_000


def against_pigz(folder, rounds, what):
    size = sum(path.stat().st_size for path in folder.glob("source/**/*") if path.is_file())
    build, peer = packing(folder)
    yield race(f"Pack {size / 1e6:.0f} MB of {what} as .tar.gz", build, peer, min(rounds, 3))
    yield Remark(f"the archive is {packed_size(build) / packed_size(peer):.3f} of the size of pigz's")
    shutil.rmtree(folder / "source")


def pack_fp32(folder, rounds):
    for model in MODELS:
        (folder / "source").mkdir()
        shutil.copyfile(hf_hub_download(model, "model.safetensors"), folder / "source/model.safetensors")
        yield from against_pigz(folder, rounds, f"fp32 from {model}")


def write_sources(folder):
    """The Python files of the installed packages, up to `TEXT_SIZE`."""
    top, left = Path(sysconfig.get_path("purelib")), TEXT_SIZE
    for path in sorted(top.rglob("*.py")):
        target = folder / path.relative_to(top)
        target.parent.mkdir(parents=True, exist_ok=True)
        if (left := left - target.write_bytes(path.read_bytes())) <= 0:
            return


def pack_much_text(folder, rounds):
    write_sources(folder / "source")
    yield from against_pigz(folder, rounds, "text")
