"""Every kind of finding. Specs list the names, so they never change."""

from releasebuild.formats.errors import COPY_AGAIN
from releasebuild.formats.findings import Rule

_EXCLUDE = "exclude it from the release, or allow it"
_ALIKE = "datasets takes the columns from the card's features, or else from the last split's first five samples"

NO_README = Rule("no-readme", hint="say in it what the release holds and how to use it")
NO_LICENCE = Rule("no-license", hint="without one, nobody may use the release")
REQUIRED = Rule("required-file")
FORBIDDEN = Rule("forbidden-file", hint=_EXCLUDE)
PICKLE = Rule("pickle", hint="convert it with torch-zip-convert, or allow it")
TRAINING_STATE = Rule("training-state", hint=_EXCLUDE)
SECRET_FILE = Rule("secret-file", hint="take it out of the release")

MISSING_SHARD = Rule("missing-shard")
MIXED_EXPORTS = Rule("mixed-exports", hint="remove the shards of the earlier export")
TOO_LARGE = Rule("too-large", hint="split it into shards, or raise max_file_size")
CASE_COLLISION = Rule("case-collision", hint="rename one of them")
EMPTY_FILE = Rule("empty-file", fatal=False)
CROWDED_FOLDER = Rule("crowded-folder", fatal=False, hint="hubs limit a folder's size: use subfolders or shards")

CREDENTIAL = Rule("credential", hint="revoke it, and take it out of the file")
LFS_POINTER = Rule("lfs-pointer")
INVALID_JSON = Rule("invalid-json")
TRUNCATED = Rule("truncated", hint=COPY_AGAIN)
NO_END_MARKER = Rule("no-end-marker", fatal=False)
MISNAMED = Rule("misnamed", fatal=False, hint="rename it, or " + COPY_AGAIN)
UNCHECKED = Rule("unchecked", fatal=False)
STALE_CHECKSUMS = Rule("stale-checksums", hint="write the list again, last of all, with a sha256sums step")

FRONT_MATTER = Rule("front-matter")
UNSEEN_LICENCE = Rule("unseen-license")
BASE_MODEL = Rule("base-model", fatal=False, hint="write its id on the Hub, such as owner/name, or leave it out")
DATA_FILES = Rule("data-files")
MISSING_MEDIA = Rule("missing-media", hint="add the files, or take their rows out")
UNLOADABLE_SAMPLES = Rule("unloadable-samples", hint=f"{_ALIKE}; for the webdataset loader alone, ignore this")
ALTERED_SAMPLES = Rule("altered-samples", fatal=False, hint=_ALIKE)
UNUSED_PATTERN = Rule("unused-pattern", fatal=False)
MISTAKEN_FOR_DATA = Rule("mistaken-for-data", fatal=False)
LOADED_TWICE = Rule("loaded-twice", fatal=False)
EQUAL_SHARDS = Rule("equal-shards", fatal=False, hint="its samples count twice: remove it, or write it again")

NAMES = tuple(rule.name for rule in list(vars().values()) if isinstance(rule, Rule))
