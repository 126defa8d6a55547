import io
import pickle
import zipfile

import pytest

from releasebuild.formats.errors import FormatError
from releasebuild.formats.weights.tensors.tensor import Tensor
from releasebuild.formats.weights.torch import tree
from releasebuild.formats.weights.torch.load import check_expansion, read_checkpoint
from releasebuild.formats.weights.torch.rebuild import Unsupported
from releasebuild.formats.weights.torch.tree import Branch
from support.checkpoints import (
    CASES,
    Raw,
    call,
    f32,
    instance,
    named,
    pickled,
    storage,
    torch_legacy,
    torch_zip,
    values_of,
    view,
)
from support.fuzz import mutations


@pytest.fixture
def read(tmp_path):
    """From a file's bytes to the values of its tensors, and its other leaves, by dotted name."""
    path = tmp_path / "model.pt"
    with path.open("w+b") as writer:

        def read(data):
            writer.seek(0)
            writer.write(data)
            writer.truncate()
            with path.open("rb") as file:
                root = read_checkpoint(file).root
            leaves = {".".join(keys): leaf for keys, leaf in root.leaves()} if isinstance(root, Branch) else {}
            check_expansion([leaf for leaf in leaves.values() if isinstance(leaf, Tensor)], len(data))
            return {name: values_of(path, leaf) if isinstance(leaf, Tensor) else leaf for name, leaf in leaves.items()}

        yield read


def test_a_python_2_file(read):
    def text(value):
        return Raw(b"U" + bytes([len(value)]) + value)

    whole = call("torch._utils._rebuild_tensor", storage(text(b"77"), 4, None), 0, (4,), (1,))
    part = call("torch._utils._rebuild_tensor", storage(text(b"77"), 4, (text(b"78"), 1, 3)), 1, (2,), (1,))
    pairs = [[text(b"whole"), whole], [text(b"part"), part], [text(b"blob"), text(b"\xff\xfe")]]
    leaves = read(torch_legacy(call("collections.OrderedDict", pairs), {"77": f32(4).data}))
    assert leaves == {"whole": f32(4).data, "part": f32(2, start=2).data, "blob": ("str",)}


def test_tensors_are_found_inside_classes_that_are_not_installed(read):
    attribute_dict = Raw(named("lightning.AttributeDict") + b")\x81(" + pickled("w") + view() + b"u")
    value = {"mapping": attribute_dict, "object": instance("app.State", {"step": 1, "w": view("1")})}
    assert read(torch_zip(value)) == {
        "mapping.w": f32(4).data,
        "object.step": ("int",),
        "object.w": f32(4, start=4).data,
    }


def test_weights_in_an_unknown_form_are_never_taken_for_plain_values(read):
    wrapper = call("torch._tensor._rebuild_from_type_v2", named("app.rebuild"), named("app.Packed"), (), {})
    leaves = read(torch_zip({"wrapper": wrapper, (1, 2): view()}))
    assert [type(leaf) for leaf in leaves.values()] == [Unsupported, Unsupported]


def test_a_cycle_ends(read):
    cyclic = Raw(b"}r\xe8\x03\0\0(" + pickled("w") + view() + pickled("self") + b"j\xe8\x03\0\0u")
    assert read(torch_zip(cyclic)) == {"w": f32(4).data, "self": ("reference",)}


def test_a_small_graph_cannot_unfold_into_a_huge_tree(read, monkeypatch):
    monkeypatch.setattr(tree, "MAX_KEYS", 1000)
    with pytest.raises(FormatError, match="limit of 1,000 keys"):
        read(torch_zip(Raw(view() + b"2\x86" * 60)))
    assert read(torch_zip({"w": view(), "no tensors": Raw(b")" + b"2\x86" * 500)}))["w"] == f32(4).data


def test_a_storage_whose_crc_happens_to_be_zero(read):
    scalar = call("torch._utils._rebuild_tensor", storage("0", 1, kind="IntStorage"), 0, (), ())
    data = bytes.fromhex("9d0ad96d")
    assert zipfile.crc32(data) == 0
    assert read(torch_zip({"w": scalar}, {"0": data})) == {"w": data}


def without_data_crcs(data):
    for member in zipfile.ZipFile(io.BytesIO(data)).infolist():
        if "/data/" in member.filename:
            data = data.replace(member.CRC.to_bytes(4, "little"), bytes(4))
    return data


def with_view(**changes):
    return torch_zip({"w": view(**changes)})


BAD = {
    "outside its storage": with_view(offset=1),
    r"strides \[2\]": with_view(strides=(2,)),
    "valid shape and strides": with_view(strides=(-1,)),
    "valid offset": with_view(offset=-1),
    "32 dimensions": with_view(shape=(1,) * 33, strides=(1,) * 33),
    "would expand": with_view(shape=(2**20, 2**20), strides=(0, 0)),
    "data/7 is missing": with_view(key="7"),
    "has 16 bytes, not 400": with_view(count=100),
    "two sizes": torch_zip({"a": view(), "b": view(count=8)}),
    "two keys": torch_zip({1: view(), "1": view()}),
    "levels of nesting": torch_zip(Raw(view() + b"\x85" * 5000)),
    "byte order": torch_zip({"w": view()}, byteorder="middle"),
    "another method": torch_zip({"w": view()}, compression=zipfile.ZIP_BZIP2),
    "CRC": torch_zip({"weight": view()}).replace(b"weight", b"height"),
    "exactly one data.pkl": with_view().replace(b"data.pkl", b"data.txt"),
    "skip_data": without_data_crcs(torch_zip({"w": view()}, {"0": bytes(16)})),
    "plain or truncated pickle": pickle.dumps({"w": [1.0]}),
    "truncated: it ends before": torch_legacy({"w": view()}, {"0": bytes(16)})[:-1],
    "wrong size": torch_legacy({"w": view()}, {"0": bytes(20)}),
    "does not match": torch_legacy({"w": view()}, {"1": bytes(16)}),
    "not a PyTorch checkpoint": b"just text",
}


@pytest.mark.parametrize("cause", BAD)
def test_refuses_naming_the_cause(read, cause):
    with pytest.raises(FormatError, match=cause):
        read(BAD[cause])


def outcomes(read, files):
    for data in files:
        try:
            yield read(data)
        except FormatError:
            yield None


@pytest.mark.slow
@pytest.mark.parametrize("case", ["plain_state_dict", "rezipped_deflated", "zip64"])
def test_a_changed_archive_is_refused_or_gives_the_same_values(read, case):
    data = (CASES / case / "model.pt").read_bytes()
    original, results = read(data), list(outcomes(read, mutations(data, 400)))
    assert all(result in (None, original) for result in results)
    assert None in results


@pytest.mark.slow
@pytest.mark.parametrize("case", ["legacy", "crc_disabled"])
def test_a_changed_file_without_checksums_is_read_or_refused(read, case):
    assert None in list(outcomes(read, mutations((CASES / case / "model.pt").read_bytes(), 600)))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["conj_bit", "float8_and_unsigned", "namespace_and_numpy", "protocol_4", "parameters"])
def test_a_changed_pickle_with_a_right_checksum_is_read_or_refused(read, case):
    archive = zipfile.ZipFile(CASES / case / "model.pt")
    members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    pickles = mutations(members.pop("data.pkl"), 250)
    assert None in list(outcomes(read, (torch_zip(Raw(data), {}, **members) for data in pickles)))
