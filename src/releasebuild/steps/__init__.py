"""The built-in steps, imported only when a spec uses them. Unlike plugins, they also import our private packages.

A module that lies directly in one of the groups is a step, and is named after it.
"""

import os

_GROUPS = ("audit", "dataset", "files", "model")

MODULES = {
    stem.replace("_", "-"): f"{__name__}.{group}.{stem}"
    for group in _GROUPS
    for stem, suffix in map(os.path.splitext, os.listdir(os.path.join(__path__[0], group)))
    if suffix == ".py" and stem[0].isalpha()
}
NAMES = tuple(sorted(MODULES))
