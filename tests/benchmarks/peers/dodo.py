"""For doit: one task that depends on every file below `data`."""

import os


def task_sums():
    files = [os.path.join(folder, name) for folder, _, names in os.walk("data") for name in names]
    return {"file_dep": files, "targets": ["sums"], "actions": ["find data -type f | xargs sha256sum > sums"]}
