"""Which files are the ranks of one checkpoint. Names tell most of it, and one file of each series is opened."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.distributed import hf_slices, zero
from releasebuild.formats.weights.distributed.dcp import METADATA
from releasebuild.formats.weights.distributed.save import Paths, Save, missing, opened
from releasebuild.formats.weights.safetensors import read_header
from releasebuild.formats.weights.tensors.tensor import PieceError, Tensor
from releasebuild.formats.weights.torch.load import read_checkpoint
from releasebuild.formats.weights.torch.tree import Branch

_DCP = re.compile(r".*\.distcp|(__\d+)?\.metadata")
_ZERO = re.compile(r"(.*mp_rank_\d+_?(optim|model)|layer_\d+.*model)_states\.pt")
_MODEL_FILE = "mp_rank_00_model_states.pt"
_WEIGHTS = re.compile(r".*\.(pt|pth|bin|ckpt|pkl|safetensors)", re.IGNORECASE | re.DOTALL)
_RANK = re.compile(
    r"(rank[-_]?|(?<![a-z])(?:[dmpt]p|model_part)[-_]?|-shard(?=\d+\.pt)|consolidated\.|model(?=\d+-mp\d))"
    r"(\d{1,9})(?!\d)((?<=mp_rank_\d\d)(?:_\d{3})+)?",
    re.IGNORECASE,
)
_DISTRIBUTED_CLASS = re.compile(rb"\n(?:D|Sharded)Tensor\n|\x8c.(?:D|Sharded)Tensor\x94")
_WORLD_SIZE = re.compile(r"world_size_(\d{1,9})")
_STATE = re.compile(r"(distrib_)?optim|extra_state|rng|random_state|(lr_)?sched|data_?loader", re.IGNORECASE)
_HINT = (
    "join them with the converter of the code that trained them, such as Megatron's tools/checkpoint/convert.py or "
    "the convert_llama_weights_to_hf of transformers. If each rank saved the whole model, make one file the only input"
)


def find_saves(paths: Paths) -> list[Save]:
    dcp_files, zero_files, others = defaultdict(list), defaultdict(list), []
    for name in sorted(paths, key=_as_numbers):
        folder, base = posixpath.split(name)
        if _DCP.fullmatch(base):
            dcp_files[folder].append(name)
        elif _ZERO.fullmatch(base):
            zero_files[folder].append(name)
        elif _WEIGHTS.fullmatch(base):
            others.append(name)
    slices = find_slices({name: paths[name] for name in others})
    sliced = {name for save in slices for name in save.files}
    saves = [
        *slices,
        *(save for folder, names in dcp_files.items() if (save := _dcp(folder, names, paths))),
        *_current([_zero(folder, names) for folder, names in zero_files.items()], paths),
        *_series([name for name in others if name not in sliced], paths),
    ]
    return sorted(_with_companions(saves, others), key=lambda save: _as_numbers(save.files[0]))


def find_slices(paths: Paths) -> list[Save]:
    """Only the saves of `HuggingFaceStorageWriter`, for those who read safetensors."""
    folders = defaultdict(list)
    for name in sorted(paths):
        if name.endswith(".safetensors") and hf_slices.KEY.encode() in _first_bytes(name, paths, 4096):
            folders[posixpath.dirname(name)].append(name)
    saves = []
    for folder, names in folders.items():
        ranks = [name for name in names if hf_slices.RANK_FILE.fullmatch(posixpath.basename(name))]
        if ranks or any(_holds_slices(name, paths) for name in names):
            saves.append(Save("slices", folder, tuple(ranks or names)))
    return saves


def _holds_slices(name: str, paths: Paths) -> bool:
    with suppress(FormatError), opened(name, paths) as file:  # whoever reads it reports the damage
        return hf_slices.is_rank_slice(read_header(file))
    return False


def _as_numbers(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _refused(save: Save, error: FormatError, file: str | None = None) -> Save:
    return save._replace(problem=PieceError(str(error), error.hint, file or save.files[0]))


def _dcp(folder: str, names: Sequence[str], paths: Paths) -> Save | None:
    data = [name for name in names if not name.endswith(METADATA)]
    metadata = [name for name in names if name.endswith(METADATA)]
    if (common := posixpath.join(folder, METADATA)) in metadata:
        metadata = [common]
    if not data and b"torch.distributed.checkpoint" not in _first_bytes(metadata[0], paths):
        return None
    save = Save("dcp", folder, (*metadata, *data))
    if not metadata:
        hint = "it is hidden, so cp * and many uploads leave it behind: copy it too, and give the folder as the input"
        return _refused(save, FormatError(f"cannot be read without the file {METADATA} of its folder", hint))
    return save


def _zero(folder: str, names: Sequence[str]) -> Save:
    bases = [posixpath.basename(name) for name in names]
    main = [posixpath.join(folder, base) for base in (_MODEL_FILE, f"zero_pp_rank_0_{_MODEL_FILE}") if base in bases]
    save = Save("zero", folder, tuple(dict.fromkeys([*main, *names])))
    for parallelism, pattern in {"expert": "expert_|expp_", "pipeline": "^layer_", "tensor": "mp_rank_0*[1-9]"}.items():
        if any(re.search(pattern, base) for base in bases):
            return _refused(save, zero.unjoinable(parallelism))
    if not main:
        stage_3 = any(base.endswith("model_states.pt") for base in bases)
        return _refused(save, missing(["zero_pp_rank_0_" * stage_3 + _MODEL_FILE], 1))
    return save._replace(whole=tuple(name for name in main if not zero.RANK_FILE.search(name)))


def _current(saves: Sequence[Save], paths: Paths) -> Iterator[Save]:
    """DeepSpeed writes each save to a folder of its own, and that folder's name to `latest`."""
    siblings = defaultdict(list)
    for save in saves:
        siblings[posixpath.dirname(save.folder)].append(save)
    for parent, group in siblings.items():
        latest, *scripts = (posixpath.join(parent, base) for base in ("latest", "zero_to_fp32.py", "zero_to_torch.py"))
        beside = [name for name in (latest, *scripts) if name in paths]
        if latest in paths and group[0].folder:
            tag = _first_bytes(latest, paths).decode("utf-8-sig", "replace").strip()
            if named := [save for save in group if save.folder == posixpath.join(parent, tag)]:
                beside += [name for save in group if save not in named for name in save.files]
                group = named
            else:
                hint = "restore it, or give the folder of another save as the input"
                error = FormatError(f"names the folder {tag[:100]!r}, which holds no checkpoint here", hint)
                group = [_refused(save, error, latest) for save in group]
        yield from (save._replace(companions=tuple(beside)) for save in group)


def _series(names: Iterable[str], paths: Paths) -> Iterator[Save]:
    series = defaultdict(list)
    for name in names:
        if not _is_state(name):
            folder, base = posixpath.split(name)
            ranked = _RANK.sub(r"\1#", name)
            series[ranked if ranked != name else posixpath.join(folder, re.sub(r"\d+", "#", base))].append(name)
    for files in series.values():
        save = Save("ranks", posixpath.commonpath([posixpath.dirname(name) for name in files]), tuple(files))
        if not files[0].endswith(".safetensors") and _DISTRIBUTED_CLASS.search(_first_bytes(files[0], paths)):
            yield _refused(save, error) if (error := _gaps(files)) else save
        elif not _are_named_as_ranks(files):
            continue
        elif len(files) > 1 and _are_equal(files, paths):
            yield save._replace(whole=save.files)
        else:
            message = "is one of several ranks' files. Their model cannot be joined without knowing its architecture"
            yield _refused(save, FormatError(message, _HINT))


def _are_named_as_ranks(files: Sequence[str]) -> bool:
    """Ranks start at 0, unlike those of `lora_rank8.pt` and `lora_rank16.pt`. Some names leave no doubt anyway."""
    numbers = [[match[2] + (match[3] or "") for match in _RANK.finditer(name)] for name in files]
    if certain := re.search(r"(?:mp_rank_|consolidated\.)(\d[\d_]*)", files[-1]):
        return len(files) > 1 or bool(certain[1].strip("0_"))
    varying = [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]
    return any(not number.strip("0_") for column in varying for number in column)


def _are_equal(files: Sequence[str], paths: Paths) -> bool:
    """Plain data parallelism leaves copies of the whole model, and their CRCs show it."""

    def tensors(name: str) -> object:
        with opened(name, paths) as file:
            root = read_checkpoint(file).root
        leaves = root.leaves() if isinstance(root, Branch) else ()
        filled = ((keys, leaf) for keys, leaf in leaves if isinstance(leaf, Tensor) and leaf.size)
        return [(keys, tensor.shape, tensor.start, tensor.storage.crc or name) for keys, tensor in filled]

    with suppress(FormatError):
        first = tensors(files[0])
        return all(tensors(name) == first for name in files[1:])
    return False


def _gaps(files: Sequence[str]) -> FormatError | None:
    """Where one number in the name is the rank, they count from 0, up to the world size if the name has that too."""
    matches = [found for name in files if len(found := list(_RANK.finditer(name))) == 1]
    if len(matches) < len(files):
        return None
    ranks, [match] = {int(match[2]) for [match] in matches}, matches[0]
    size = max(max(ranks) + 1, int(stated[1]) if (stated := _WORLD_SIZE.search(files[0])) else 0)
    width = len(match[2]) if match[2].startswith("0") else 1
    before, after = files[0][: match.start(2)], files[0][match.end(2) :]
    absent = (f"{before}{rank:0{width}}{after}" for rank in range(size) if rank not in ranks)
    return missing(absent, size - len(ranks)) if size > len(ranks) else None


def _is_state(name: str) -> bool:
    return bool(_STATE.match(posixpath.basename(name)))


def _with_companions(saves: Sequence[Save], weights_files: Iterable[str]) -> Iterator[Save]:
    """An optimizer's own folder or rank files belong to the model's that lie beside them."""
    models = [save for save in saves if not (save.kind == "dcp" and _is_state(save.folder))] or saves
    state: defaultdict[str, list[str]] = defaultdict(list)
    for save in saves:
        if save not in models:
            state[posixpath.dirname(save.folder)] += save.files
    for name in filter(_is_state, weights_files):
        state[posixpath.dirname(name)].append(name)
    for save in models:
        near = dict.fromkeys([posixpath.dirname(save.folder), save.folder, *map(posixpath.dirname, save.files)])
        yield save._replace(companions=(*save.companions, *(name for folder in near for name in state[folder])))


def _first_bytes(name: str, paths: Paths, size: int = 1 << 20) -> bytes:
    """A file's pickle comes first in it, and names a class where it first needs it."""
    with opened(name, paths) as file:
        return file.read(size)
