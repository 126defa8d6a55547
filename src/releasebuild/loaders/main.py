"""A script: `python main.py MODULE FOLDER`. The folder has `release/` and `request.json`, and gets `results.json`."""

import json
import sys
import warnings
from importlib import import_module
from pathlib import Path
from types import ModuleType


def main(module: str, folder: str) -> None:
    # This interpreter may lack releasebuild, or have another version of it. An empty package leads it to these files.
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    sys.modules["releasebuild"] = ModuleType("releasebuild")
    sys.modules["releasebuild"].__path__ = [str(here.parent)]
    from releasebuild.loaders.protocol import Request

    warnings.simplefilter("ignore")
    examine = import_module(f"releasebuild.loaders.{module}").examine
    request = Request(**json.loads(Path(folder, "request.json").read_bytes()))
    Path(folder, "results.json").write_text(json.dumps(list(examine(Path(folder, "release"), request))))


if __name__ == "__main__":
    main(*sys.argv[1:])
