import hashlib

from support.packing import tool, write_odd_files


def spec(project, inputs, output="dist/SHA256SUMS"):
    project.spec(f'[steps.sums]\nuses = "sha256sums"\ninputs = {inputs}\noutput = "{output}"\n')


def test_lists_each_file_once_sorted_by_its_path_from_the_list(project):
    project.write("dist/b/a.txt", "1")
    project.write("dist/a/z.txt", "2")
    spec(project, ["dist/b/a.txt", "dist/a/z.txt", "dist/b"])
    project.build()
    one, two = (hashlib.sha256(content).hexdigest() for content in (b"1", b"2"))
    assert project.read("dist/SHA256SUMS").decode() == f"{two}  a/z.txt\n{one}  b/a.txt\n"


def test_sha256sum_accepts_odd_names(project):
    contents = write_odd_files(project, "dist")
    spec(project, ["dist"])
    project.build()
    verdicts = tool("sha256sum", "--strict", "-c", "SHA256SUMS", cwd=project.root / "dist", input=b"")
    assert verdicts.count(b": OK\n") == len(contents)
    assert project.build().ran == []


def test_a_link_is_listed_under_its_own_name(project):
    (project.root / "dist").mkdir()
    (project.root / "dist/weights").symlink_to(project.write("blobs/123", "content"))
    spec(project, ["dist"])
    project.build()
    assert project.read("dist/SHA256SUMS").endswith(b"  weights\n")


def test_the_folder_may_be_spelled_through_a_link(project):
    project.write("scratch/a.txt", "1")
    (project.root / "dist").symlink_to("scratch")
    spec(project, ["scratch/a.txt"])
    project.build()
    assert project.read("dist/SHA256SUMS").endswith(b"  a.txt\n")


def test_an_input_outside_the_folder_suggests_copy(project):
    project.write("distant/a.txt", "1")
    spec(project, ["distant"])
    run = project.build(exit=1)
    assert run.errors[0].startswith("distant/a.txt: is outside")
    assert '"copy"' in run.stderr
