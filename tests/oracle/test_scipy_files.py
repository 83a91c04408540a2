"""SciPy's sparse matrices come in as their arrays, and go out as files that it loads."""

import numpy as np
import pytest
from interchange import metadata
from scipy import sparse
from stored_values import Importer, of_array

DENSE = np.where(np.arange(24).reshape(4, 6) % 5 == 0, np.arange(1, 25).reshape(4, 6), 0).astype("f4")
MATRICES = {
    **{
        f"{layout}_{kind}": getattr(sparse, f"{layout}_{kind}")(DENSE)
        for layout in ("csr", "csc", "bsr", "coo", "dia")
        for kind in ("matrix", "array")
    },
    "blocks": sparse.bsr_array(DENSE * 1j, blocksize=(2, 3)),
    "three axes": sparse.coo_array(DENSE.reshape(2, 3, 4)),
    "one axis": sparse.csr_array(DENSE.ravel() > 0),
    "empty": sparse.coo_matrix((3, 2**33)),
}


@pytest.fixture
def imported(cli):
    return Importer(cli)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", MATRICES)
def test_every_format_goes_both_ways(cli, imported, tmp_path, name, compressed):
    matrix = MATRICES[name]
    sparse.save_npz(tmp_path / "in.npz", matrix, compressed)
    with np.load(tmp_path / "in.npz") as saved:
        assert imported(tmp_path / "in.npz") == {key: of_array(saved[key]) for key in saved if key != "format"}
    assert metadata(cli, imported.store) == {"scipy.format": ("string", matrix.format)}
    marks = {key: value for key, (_, value) in metadata(cli, imported.store, "data").items()}
    assert marks == {
        "tsrdb.part": "data",
        "tsrdb.layout": f"scipy.{matrix.format}",
        "tsrdb.layout_shape": list(matrix.shape),
    }

    cli("export", imported.store, tmp_path / "out.npz")
    again = sparse.load_npz(tmp_path / "out.npz")
    assert (type(again), again.shape, again.dtype) == (type(matrix), matrix.shape, matrix.dtype)
    assert again.nnz == matrix.nnz == 0 or np.array_equal(again.toarray(), matrix.toarray())


@pytest.mark.parametrize("text", ["<U3", ">U3"])
def test_the_format_may_be_text_as_in_early_releases(cli, imported, tmp_path, text):
    np.savez(tmp_path / "a.npz", format=np.array("coo", text), shape=[2, 2], data=[1.0], row=[1], col=[0])
    assert imported(tmp_path / "a.npz").keys() == {"shape", "data", "row", "col"}
    assert metadata(cli, imported.store) == {"scipy.format": ("string", sparse.load_npz(tmp_path / "a.npz").format)}


@pytest.mark.parametrize("members", [{"format": b"png", "shape": [2, 2]}, {"format": b"csr"}])
def test_another_string_of_that_name_is_still_refused(imported, tmp_path, members):
    np.savez(tmp_path / "a.npz", data=[1.0], **members)
    assert "cannot take 'format': it holds strings" in imported.refusal(tmp_path / "a.npz")
