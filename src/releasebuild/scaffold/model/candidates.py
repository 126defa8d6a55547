"""The checkpoints in a folder, the likeliest to be released first. A trainer's word on the best save counts most."""

import math
import posixpath
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from releasebuild.api.files import InputFile
from releasebuild.api.patterns import Patterns
from releasebuild.checkpoints.checkpoint import SAFETENSORS_FORMAT, SourceFormat
from releasebuild.checkpoints.config import named_weights, read_config
from releasebuild.checkpoints.discovery import Source, has_torch_content
from releasebuild.checkpoints.distributed import DISTRIBUTED, paths_of
from releasebuild.checkpoints.selection import TORCH_FORMAT
from releasebuild.conventions.model_config import as_table
from releasebuild.conventions.model_files import ADAPTER_CONFIG, CONFIG, SUBFOLDER_INDEXES
from releasebuild.conventions.training_state import ACCELERATE_STATE, STATE_FILES, STATE_FOLDERS
from releasebuild.conventions.weight_files import ADAPTER, MANIFEST_STEM, SINGLE_FILES, TORCH_SUFFIXES, parse_name
from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.distributed.dcp import METADATA
from releasebuild.formats.weights.distributed.discovery import find_saves
from releasebuild.formats.weights.torch.load import read_contents
from releasebuild.scaffold.draft import Draft
from releasebuild.scaffold.tree import FileTree, common_folder, folders_up_from, is_within

STEPS = {
    SAFETENSORS_FORMAT: "safetensors-reshard",
    DISTRIBUTED: "torch-distributed-convert",
    TORCH_FORMAT: "torch-zip-convert",
}
"""The step that reads each format, the preferred format first."""

LIGHTNING_KEY = "pytorch-lightning_version"
_TRAINER_SAVE = re.compile(r"(?:(.*)/)?checkpoint-([0-9]+)(?:/|$)", re.DOTALL)
"""The start of a path in a Trainer's save, with the run's folder and the step."""
_STATE_FILES, _STATE_FOLDERS = Patterns(STATE_FILES), Patterns(STATE_FOLDERS)
STAGE_WORDS = ("last", "latest", "final", "best")
"""In a checkpoint's path, from the weakest sign that it is the one to release to the strongest."""
_CHECKPOINT_WORD = re.compile("|".join((*STAGE_WORDS, "model|weights|checkpoint|ckpt|epoch|step|iter")), re.I)
_STEP = re.compile(r"(?:epoch|step|iter|checkpoint|ckpt)[a-z]*[-_=]?([0-9]+)", re.I)
_SAVE_FOLDER = re.compile(
    rf"(global_)?{_STEP.pattern}.*|checkpoints?|ckpts?|({'|'.join(STAGE_WORDS)})([-_](model|checkpoint|ckpt))?", re.I
)
_OPTIMIZERS = ("optimizer.bin", "optimizer.pt")
_EARLIER_SAVE = re.compile(r"(.+?)(?:[-_](?:step)?0[0-9]{5,}(?:-state/.+|\.\w+)|-state/.+)")
"""What kohya's scripts and ai-toolkit write on the way to the final file, with the path of that less its suffix."""
TRAINING_AID = re.compile(r"(^|[._])(disc|critic|teacher|net_?d$)|^d_[0-9]+$", re.IGNORECASE)
"""The name of a network that only serves to train another."""
_START_FOLDER = re.compile(r"(base|pre-?trained|teacher)([-_]?(models?|weights))?|models--.+--.+", re.I)
"""Where people, and the Hub's cache, keep the model that training started from."""


class Candidate(NamedTuple):
    source: Source
    format: SourceFormat
    folder: str | None
    """The model's folder, if it is one that a loader is pointed at, as on the Hub."""

    @property
    def path(self) -> str:
        if self.folder is None and not (self.format is DISTRIBUTED and self.home):
            return self.source.name
        return self.home or "."

    @property
    def home(self) -> str:
        return common_folder(self.paths) if self.folder is None else self.folder

    @property
    def paths(self) -> list[str]:
        return sorted({file.spelled for file in self.source.files.values()})

    @property
    def size(self) -> int:
        return sum(file.size for file in self.source.files.values())

    @property
    def is_model(self) -> bool:
        """Whether its name says so. Other files of tensors may be embeddings, statistics or indices."""
        is_named = self.source.naming.loader_prefix or is_named_as_model(self.source.name)
        return bool(is_named or self.folder is not None or self.format is DISTRIBUTED)

    def lies_in(self, scope: str) -> bool:
        return any(is_within(path, scope) for path in self.paths)


def find_candidates(top: FileTree) -> list[Candidate]:
    every = top.with_hidden(METADATA)
    # The file of one rank is never a checkpoint of its own.
    ranked = saved_by_ranks(every)
    files = {name: file for name, file in top.files.items() if name not in ranked}
    found = {SAFETENSORS_FORMAT: SAFETENSORS_FORMAT.find(files), TORCH_FORMAT: _find_torch(files)}
    named = named_weights(files)
    candidates = [
        Candidate(source, source_format, _model_folder(source, top, is_named=source.name in named))
        for source_format, sources in found.items()
        for source in sources
        if not _STATE_FILES.matches(source.name)
    ]
    candidates += [Candidate(source, DISTRIBUTED, None) for source in DISTRIBUTED.find(every)]
    # A model that was saved in the run's folder after training is the user's own choice.
    saved = [each.home for each in candidates if each.folder is not None and not _TRAINER_SAVE.match(each.home)]
    runs = {*saved, *filter(None, map(posixpath.dirname, saved))}
    best = [save for run, save in _best_saves(top).items() if run not in runs]
    # A path to an adapter's base is from where training ran, so only its last part counts.
    adapters = (read_config(file) for folder in top.by_folder for file in top.having([ADAPTER_CONFIG], folder))
    bases = {posixpath.basename(str(config.get("base_model_name_or_path")).rstrip("/")) for config in adapters}
    finals = {save[1] for each in candidates if (save := _EARLIER_SAVE.fullmatch(each.path))}
    return sorted(candidates, key=lambda each: _release_priority(each, top, best, bases, finals), reverse=True)


def save_within(folder: str, inner: str, top: FileTree) -> str | None:
    """On the way from a model's folder down to another, the first in which training left a save, such as `epoch_3`."""
    for below in reversed(folders_up_from(inner)):
        is_save = _SAVE_FOLDER.fullmatch(posixpath.basename(below)) or top.having(_OPTIMIZERS, below)
        if is_save and below != folder and is_within(below, folder):
            return below
    return None


def is_starting_point(candidate: Candidate, top: FileTree, bases: Container[str]) -> bool:
    """Whether training seems to have started from it. `hf download` leaves a `.cache` beside what it fetches."""
    home = candidate.home
    is_base = posixpath.basename(home) in bases and candidate.source.naming.loader_prefix != ADAPTER
    is_fetched = f"{home}/.cache" in (path.rstrip("/") for path in top.hidden)
    return bool(home) and (is_base or is_fetched or any(map(_START_FOLDER.fullmatch, home.split("/"))))


def saved_by_ranks(files: Mapping[str, InputFile]) -> set[str]:
    """The files of distributed checkpoints, with what lies beside them for resuming."""
    return {name for save in find_saves(paths_of(files)) for name in (*save.files, *save.companions)}


def is_named_as_weights(path: str) -> bool:
    return bool(parse_name(path)) and not _STATE_FILES.matches(path)


def is_named_as_model(path: str) -> bool:
    return bool(_CHECKPOINT_WORD.search(posixpath.basename(path)))


def _find_torch(files: Mapping[str, InputFile]) -> list[Source]:
    """Those without a known suffix are found only where no other is, so they are looked for on their own."""
    likely = {name: file for name, file in files.items() if _may_be_torch(file)}
    named = {name: file for name, file in likely.items() if parse_name(name)}
    return TORCH_FORMAT.find(named) + TORCH_FORMAT.find({name: likely[name] for name in likely.keys() - named.keys()})


def _may_be_torch(file: InputFile) -> bool:
    """Where the suffix says little, the content decides. A damaged `.pt` still counts, and is then reported."""
    parsed = parse_name(file.name)
    if parsed and parsed.suffix in TORCH_SUFFIXES and (parsed.suffix != "bin" or parsed.naming.loader_prefix):
        return True
    if posixpath.splitext(file.name)[1].lower() not in ("", ".bin", ".tar", ".pkl"):
        return bool(parsed and parsed.is_index and parsed.suffix == "bin")
    is_named = is_named_as_model(file.name) and (bool(parsed) or file.name.lower().endswith(".pkl"))
    return has_torch_content(file, if_placeholder=is_named)


def _model_folder(source: Source, top: FileTree, *, is_named: bool) -> str | None:
    own, stem = source.naming.folder, source.naming.loader_prefix
    for folder in reversed(folders_up_from(own)):
        is_apart = _STATE_FOLDERS.matches(source.name.removeprefix(folder)) or save_within(folder, own, top)
        if top.having(SUBFOLDER_INDEXES, folder) and not is_apart:
            return folder
    if source.index or is_named:
        return own
    if not (stem and source.name.lower().endswith((".safetensors", ".bin"))):
        return None
    return own if (own and stem in SINGLE_FILES) or top.having((CONFIG, ADAPTER_CONFIG), own) else None


def _release_priority(
    candidate: Candidate, top: FileTree, best: Iterable[str], bases: Container[str], finals: Container[str]
) -> tuple[object, ...]:
    """Sorts higher for the checkpoint that is likelier to be meant."""
    source, path = candidate.source, candidate.path
    save = _TRAINER_SAVE.match(source.name)
    words = [rank for rank, word in enumerate(STAGE_WORDS, 1) if word in path.lower()]
    return (
        any(map(candidate.lies_in, best)),
        posixpath.splitext(path)[0] in finals,
        candidate.is_model,
        not TRAINING_AID.search(source.naming.stem),
        not top.having([f"{MANIFEST_STEM}*.json"], source.naming.folder),  # what an earlier build made of another
        not is_starting_point(candidate, top, bases),
        int(save[2]) if save else float("inf"),
        not _STATE_FOLDERS.matches(source.name[save.end() :] if save else source.name),
        candidate.folder is not None,
        max(words, default=0),
        # A pipeline is one model, and so is a folder with its weights in two formats.
        -list(STEPS).index(candidate.format) if candidate.folder is None else 0,
        -path.count("/") - (path != "."),
        # accelerate numbers the further models of one save.
        _numbers(candidate.home if top.having(ACCELERATE_STATE, candidate.home) else path),
        source.naming.loader_prefix is not None,
        -list(STEPS).index(candidate.format),
        source.naming.variant is None,
        source.naming.loader_prefix != "consolidated",
        candidate.size,
    )


def _numbers(path: str) -> list[list[int]]:
    """For each part of a path, how far training had come. A score in a name counts only where there is no step."""
    return [list(map(int, _STEP.findall(part) or re.findall("[0-9]+", part))) for part in path.split("/")]


def _best_saves(top: FileTree) -> dict[str, str]:
    """For each folder of a Trainer's run, the save that its last state calls the best."""
    stated = {run: read_config(file).get("best_model_checkpoint") for run, file in _last_states(top).items()}
    # The path is from where the Trainer ran, perhaps on another machine.
    return {run: posixpath.join(run, PureWindowsPath(str(path)).name) for run, path in stated.items() if path}


def compare_with_trainer(draft: Draft, top: FileTree, chosen: Candidate, candidates: Sequence[Candidate]) -> None:
    """Say whether the chosen checkpoint is the Trainer's best, or else its last."""
    for run, state in _last_states(top).items():
        if chosen.lies_in(run) and not read_config(state):
            draft.warn(f"{state.spelled} cannot be read, so the Trainer's best_model_checkpoint is not known")
    saves = sorted(filter(None, map(_TRAINER_SAVE.fullmatch, top.by_folder)), key=lambda save: int(save[2]))
    best = _best_saves(top)
    for run, save in ({save[1] or "": save[0] for save in saves} | best).items():
        subject = f"the Trainer's {'best_model_checkpoint' if run in best else 'last checkpoint'}, {save}"
        if chosen.lies_in(save):
            draft.comment(f"The weights are those of {subject}.")
        elif chosen.lies_in(run) and not any(candidate.lies_in(save) for candidate in candidates):
            draft.warn(f"{subject}, {'holds no weights' if save in top.by_folder else 'is gone'}")
        elif chosen.lies_in(run) and run in best:
            unless = "" if _TRAINER_SAVE.match(chosen.source.name) else ", unless training ended by loading it"
            draft.warn(f"{subject}, is not what this spec releases{unless}")


def _last_states(top: FileTree) -> dict[str, InputFile]:
    """For each run's folder, the state that was written last: after training, or else in a save."""
    states = []
    for folder in top.by_folder:
        if file := top.files.get(posixpath.join(folder, "trainer_state.json")):
            save = _TRAINER_SAVE.fullmatch(folder)
            states.append((save[1] or "", int(save[2]), file) if save else (folder, math.inf, file))
    return {run: file for run, _, file in sorted(states, key=lambda state: state[:2])}


def lightning_best_first(draft: Draft, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    """Move the best checkpoint of the first one's run to the front, unless the user saved that one as `final`."""
    first = candidates[0]
    if LIGHTNING_KEY not in _lightning_state(first):
        return candidates
    states = (_lightning_state(each) for each in candidates if each.home == first.home)
    latest = max(states, key=lambda state: step if isinstance(step := state.get("global_step"), int) else -1)
    # A callback that monitors nothing calls its latest save the best.
    callbacks = filter(lambda each: each.get("monitor"), map(as_table, as_table(latest.get("callbacks")).values()))
    if not (path := next(filter(None, (each.get("best_model_path") for each in callbacks)), None)):
        return candidates
    # The path is from where training ran. Another callback may keep the best in a folder of its own.
    stated = PureWindowsPath(str(path))
    folders = (posixpath.join(above, stated.parent.name) for above in (first.home, posixpath.dirname(first.home)))
    places = [posixpath.join(folder, stated.name) for folder in (first.home, *folders)]
    best = next((each for place in places for each in candidates if each.path == place), None)
    if best is None or (best is not first and "final" in posixpath.basename(first.path).lower()):
        draft.warn(f"Lightning's best_model_path, {stated.name}, is not what this spec releases")
        return candidates
    draft.comment(f"The weights are those of Lightning's best_model_path, {best.path}.")
    return [best, *(each for each in candidates if each is not best)]


def _lightning_state(candidate: Candidate) -> Mapping[str, Any]:
    """A damaged file says nothing here, and is an error if it is chosen."""
    if candidate.path.endswith(".ckpt"):
        with suppress(FormatError), candidate.source.file.open() as stream:
            return as_table(read_contents(stream).value)
    return {}
