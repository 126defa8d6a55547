import shutil

import pytest

from releasebuild.testing import Project


@pytest.fixture
def clone(tmp_path):
    """Copies a project as git would: the spec, the lock, the plugins and these files."""

    def copy(project, *paths, name="clone"):
        other = Project(tmp_path / name)
        shutil.copytree(project.root / ".plugins", other.root / ".plugins")
        for path in ("release.toml", "release.lock", *paths):
            other.write(path, project.read(path))
        return other

    return copy
