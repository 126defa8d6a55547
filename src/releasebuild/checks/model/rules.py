"""What `model-check` can find, by the names that `ignore` lists."""

from typing import NamedTuple

from releasebuild.formats.findings import Rule


class Unchecked(NamedTuple):
    """What the gate cannot judge. It is a note, since a warning would fail a sound model under `--strict`."""

    what: str
    file: str = ""


DAMAGED = Rule("damaged-checkpoint")
STALE = Rule("stale-checkpoint", hint="remove whichever is left over from an earlier save")
TOTAL_SIZE = Rule("total-size", fatal=False)

EMPTY_MATRICES = Rule(
    "empty-matrices", hint="a rank of a sharded run saved it without gathering; torch-distributed-convert joins ranks"
)
WRAPPER_NAMES = Rule("wrapper-names", hint="take it out with strip_prefix or rename, in the step that writes them")
ZERO_LAYER = Rule("zero-layer", fatal=False, hint="it may not have been loaded or gathered before the save")
UNTRAINED_ADAPTER = Rule("untrained-adapter", fatal=False, hint="it may have been saved before training")
WRONG_DTYPE = Rule("wrong-dtype", fatal=False)

UNREADABLE_CONFIG = Rule("unreadable-config")
NO_MODEL_TYPE = Rule("no-model-type", fatal=False, hint="release the config that save_pretrained writes")
SHAPE_MISMATCH = Rule(
    "shape-mismatch", hint="the config may be another model's, or the weights one part of a tensor-parallel model"
)
MISSING_LAYERS = Rule("missing-layers", hint="the loader would fill them with random values")
MISSING_TENSOR = Rule("missing-tensor", hint="the loader would start it afresh")
ODD_LAYER = Rule("odd-layer", fatal=False, hint="unless it is built so, it was damaged or edited after the save")
EXTRA_LAYERS = Rule("extra-layers", fatal=False, hint="the loader would drop them; the config may be a smaller model's")
MISSING_PART = Rule("missing-part", fatal=False, hint="the loader would fill them with random values")
MISSING_EMBEDDING = Rule("missing-embedding", hint="a save that drops tied weights must keep one of them")
MISSING_HEAD = Rule("missing-head", hint="save it, or set tie_word_embeddings if it was tied in training")
FOREIGN_NAMES = Rule("foreign-names", fatal=False, hint="the loader may start every weight at random; try rename")
MISPLACED_WEIGHTS = Rule("misplaced-weights", fatal=False)

MISSING_VOCABULARY = Rule("missing-vocabulary", hint="add all the files that the tokenizer's save_pretrained writes")
LARGE_TOKENIZER = Rule("large-tokenizer", fatal=False, hint="call resize_token_embeddings after adding tokens")

MISSING_CODE = Rule("missing-code")
MISSING_COMPONENT = Rule("missing-component")
LOCAL_PATH = Rule("local-path", fatal=False, hint="give the id of a repository on the Hub")

NAMES = [rule.name for rule in list(globals().values()) if isinstance(rule, Rule)]
