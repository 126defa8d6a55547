"""A spec with one `download` step, and a second machine that has only its spec and lock."""

import tempfile
from pathlib import Path

from releasebuild.testing import Project
from support.releases import contents


def write_spec(project, url, more=""):
    project.spec(f'[steps.base]\nuses = "download"\nurl = "{url}"\noutput = "base"\n{more}')


def downloaded(project):
    return {
        name: data for name, data in contents(project.root / "base").items() if not name.startswith(".releasebuild")
    }


def clone(project):
    other = Project(Path(tempfile.mkdtemp(dir=project.root.parent)))
    for name in ("release.toml", "release.lock"):
        other.write(name, project.read(name))
    return other
