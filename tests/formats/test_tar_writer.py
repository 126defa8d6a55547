import io
import tarfile

import pytest

from releasebuild.formats.tar.writer import Member, file_header, pack
from support.packing import tool


def test_names_of_every_length_around_the_limits_are_read_back():
    names = ["é" + "n" * length for length in (*range(85, 105), *range(980, 1000))] + ["n" * 100, "n" * 101]
    archive = b"".join(pack((Member(name, size, [b"x" * size]) for size, name in enumerate(names, 500)), mtime=7))
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert [(info.name, len(tar.extractfile(info).read())) for info in tar] == [
            (name, size) for size, name in enumerate(names, 500)
        ]


@pytest.mark.parametrize("size", [2**33 - 1, 2**33, 2**40 + 1])
def test_a_member_around_8_gib_has_its_true_size(tmp_path, size):
    path = tmp_path / "sparse.tar"
    with open(path, "wb") as file:
        file.write(file_header("big.bin", size))
        file.seek(size + -size % 512, io.SEEK_CUR)
        file.writelines(pack([Member("after", 2, [b"ok"])], mtime=0))
    with tarfile.open(path, "r:") as tar:
        assert [(info.name, info.size) for info in tar] == [("big.bin", size), ("after", 2)]
    assert tool("tar", "-xOf", path, "after") == b"ok"
