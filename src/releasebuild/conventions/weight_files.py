"""What the Hugging Face loaders call a checkpoint's files."""

import posixpath
import re
from typing import NamedTuple

SAFETENSORS = "safetensors"
TORCH_SUFFIXES = ("bin", "ckpt", "pt", "pth", "pth.tar")
OTHER_SUFFIXES = ("gguf", "h5", "keras", "msgpack", "onnx", "ot", "tflite")
MANIFEST_STEM = "reshard_manifest"
ADAPTER = "adapter_model"

SINGLE_FILES = {
    ADAPTER: "PEFT",
    "pytorch_lora_weights": "diffusers",
    "pytorch_custom_diffusion_weights": "diffusers",
    "learned_embeds": "diffusers",
    "open_clip_model": "OpenCLIP",
}
"""The stems that are looked for as one file, with neither shards nor a variant, and the loader that does so."""

_LOADER_PREFIXES = {
    "model": "model",
    "pytorch_model": "model",
    "tf_model": "model",
    "flax_model": "model",
    "rust_model": "model",
    "diffusion_pytorch_model": "diffusion_pytorch_model",
    "diffusion_flax_model": "diffusion_pytorch_model",
    "open_clip_pytorch_model": "open_clip_model",
    "consolidated": "consolidated",
    **{stem: stem for stem in SINGLE_FILES},
}
"""From the stems that loaders look for, in any format, to the one that they want for safetensors."""

_PRECISIONS = ("bf16", "fp8", "fp16", "fp32")
_SUFFIX = "|".join(map(re.escape, (SAFETENSORS, *TORCH_SUFFIXES, *OTHER_SUFFIXES)))
_FLAGS = re.IGNORECASE | re.DOTALL | re.ASCII
# diffusers has written the variant on either side of "index", and on either side of the shard's number.
_INDEX = re.compile(rf"(.+)\.({_SUFFIX})(?:\.([\w-]+))?\.index(?:\.([\w-]+))?\.json", _FLAGS)
_WEIGHTS = re.compile(rf"(.+?)(?:-\d+-of-(\d{{1,9}})(?:\.([\w-]+))?)?\.({_SUFFIX})", _FLAGS)
_VARIANT = re.compile(r"(.+)\.([a-z][\w-]*)", _FLAGS)


class CheckpointName(NamedTuple):
    """What all files of one checkpoint have in common."""

    folder: str
    stem: str
    variant: str | None

    @property
    def loader_prefix(self) -> str | None:
        """The stem under which a loader looks for these weights as safetensors, if it knows this one."""
        return _LOADER_PREFIXES.get(self.stem.lower())

    @property
    def model(self) -> tuple[str, str]:
        """The same for `model.safetensors`, `pytorch_model.fp16.bin` and `tf_model.h5` in one folder."""
        return self.folder, self.loader_prefix or self.stem

    @property
    def label(self) -> str:
        return self._with_variant(self.stem)

    def path(self, name: str) -> str:
        return posixpath.join(self.folder, name)

    def shard_names(self, count: int, *, numbered: bool) -> list[str]:
        numbers = [f"-{number:05}-of-{count:05}" for number in range(1, count + 1)] if numbered else [""]
        return [f"{self.label}{number}.{SAFETENSORS}" for number in numbers]

    @property
    def index_name(self) -> str:
        return self._with_variant(f"{self.stem}.{SAFETENSORS}.index") + ".json"

    @property
    def manifest_name(self) -> str:
        return self._with_variant(MANIFEST_STEM) + ".json"

    def _with_variant(self, name: str) -> str:
        return f"{name}.{self.variant}" if self.variant else name


class OutputNames(NamedTuple):
    """The names that a checkpoint is written under."""

    naming: CheckpointName
    manifest: str
    one_file_for: str | None = None
    """The loader that could follow no index."""
    indexed: bool = False
    """Whether its loader looks only for an index."""


class WeightsName(NamedTuple):
    """What the name of a file of weights, or of an index, says about it."""

    naming: CheckpointName
    suffix: str
    is_index: bool = False
    shard_count: int = 1


def parse_name(name: str) -> WeightsName | None:
    folder, base = posixpath.split(name)
    if match := _INDEX.fullmatch(base):
        stem, suffix, before, after = match.groups()
        return WeightsName(_naming(folder, stem, before or after, suffix), suffix.lower(), is_index=True)
    if match := _WEIGHTS.fullmatch(base):
        stem, count, variant, suffix = match.groups()
        return WeightsName(_naming(folder, stem, variant, suffix), suffix.lower(), shard_count=int(count or 1))
    return None


def _naming(folder: str, stem: str, variant: str | None, suffix: str) -> CheckpointName:
    """Most dots are no variant: `llama-3.1-8b.safetensors`, `model.best.pt`."""
    if variant is None and (match := _VARIANT.fullmatch(stem)):
        from_loader = match[1].lower() in _LOADER_PREFIXES and suffix.lower() in (SAFETENSORS, "bin")
        if from_loader or match[2].lower() in _PRECISIONS:
            return CheckpointName(folder, match[1], match[2])
    return CheckpointName(folder, stem, variant)
