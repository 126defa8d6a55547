import pytest

from support.git import commit
from support.toys import replace_in, write_all

pytestmark = pytest.mark.needs("git")

SPEC = """
    [release]
    version = "1"

    [steps.files]
    uses = "copy"
    inputs = "src/*"
    output = "dist"

    [steps.sums]
    uses = "sha256sums"
    inputs = "dist"
    output = "dist/SHA256SUMS"
"""


@pytest.fixture
def two_releases(project):
    project.spec(SPEC)
    write_all(project, "src/same", "src/edited", "src/gone")
    project.build("-j", "1")
    commit(project.root, "release.lock", tag="v1")
    project.write("old.lock", project.read("release.lock"))
    project.write("old.sums", project.read("dist/SHA256SUMS"))
    (project.root / "src/gone").rename(project.root / "src/new")
    project.write("src/edited", "again")
    replace_in(project, "release.toml", '"1"', '"2"')
    project.build("-j", "1")
    return project


def files(project, *arguments):
    found = project.run("diff", "--json", *arguments).json
    return found["added"], found["removed"], found["changed"], found["unchanged"]


def test_two_locks_show_the_files_and_the_causes(two_releases):
    assert two_releases.run("diff", "-v", "v1").stdout.splitlines()[:8] == [
        'release version changed from "1" to "2"',
        "added    dist/new",
        "removed  dist/gone",
        "changed  dist/SHA256SUMS",
        "changed  dist/edited",
        "step files: input src/edited changed",
        "step files: input src/gone removed",
        "step files: input src/new added",
    ]
    assert "step " not in two_releases.run("diff", "v1").stdout
    assert files(two_releases, "old.lock", "release.lock") == files(two_releases, "v1")


@pytest.mark.slow
@pytest.mark.parametrize("sides", [("old.sums", "dist/SHA256SUMS"), ("old.sums",), ("v1", "dist/SHA256SUMS")])
def test_a_checksum_list_compares_with_a_list_or_a_lock(two_releases, sides):
    assert files(two_releases, *sides) == (["new"], ["gone"], ["edited"], 1)


def test_a_release_does_not_differ_from_itself_saved_on_windows(two_releases):
    for name in ("old.lock", "old.sums"):
        two_releases.write("copy", b"\xef\xbb\xbf" + two_releases.read(name).replace(b"\n", b"\r\n"))
        assert files(two_releases, name, "copy")[:3] == ([], [], [])


def test_what_is_no_release_is_an_error(two_releases):
    assert "v7: is neither a file nor a git revision" in two_releases.run("diff", "v7", exit=2).stderr
    assert "release.toml" in two_releases.run("diff", "release.toml", exit=1).stderr


def test_the_bytes_to_upload_are_those_of_the_added_and_changed_files(two_releases):
    def upload(*sides):
        return two_releases.run("diff", "--json", *sides).json["upload_bytes"]

    size = len(two_releases.read("dist/new") + two_releases.read("dist/edited"))
    assert upload("old.sums") == upload("old.sums", "dist/SHA256SUMS") == upload("v1", "dist") == size
    assert upload("v1") == size + len(two_releases.read("dist/SHA256SUMS"))
    assert upload("dist/SHA256SUMS", "old.sums") is None
    assert f"{size} B to upload, in 2 files" in two_releases.run("diff", "old.sums").stdout


def test_a_revision_comes_before_a_folder_of_its_name(two_releases):
    two_releases.write("v1/SHA256SUMS", two_releases.read("dist/SHA256SUMS"))
    assert files(two_releases, "v1", "dist")[2] == ["edited"]
    assert files(two_releases, "./v1", "dist")[2] == []
