import io
import os
from decimal import Decimal, localcontext
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn import datasets

from fastml import dump_svmlight_file, iter_svmlight_file, load_svmlight_file, load_svmlight_files
from fastml._io import svmlight_blocks
from fastml._io._loops.svmlight import count_marks
from fastml._io.files import replacing
from tests.support import text_like

CLEAN = b"1 1:2 3:4.5\n-1\n2 2:-1e-3\n"


def load(text, **options):
    return load_svmlight_file(io.BytesIO(text), **options)


def dumped(X, y, **options):
    dump_svmlight_file(X, y, stream := io.BytesIO(), **options)
    return stream.getvalue()


def values_of(words, **options):
    return load("".join(f"0 1:{word}\n" for word in words).encode(), **options)[0].data


def random_floats(count):
    rng = np.random.default_rng(0)
    floats = rng.integers(2**64, size=count, dtype=np.uint64).view(float)
    everyday = rng.normal(size=count) * 10.0 ** rng.integers(-8, 20, count)
    edges = [5e-324, 2.2250738585072014e-308, np.finfo(float).max, *10.0 ** np.arange(-30, 30)]
    return np.r_[floats[np.isfinite(floats)], everyday, everyday.round(2) + 0.5, edges]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(svmlight_blocks, "_PIECE_BYTES", 100)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b" ", b" \t ").replace(b"\n", b" \n  "),
        CLEAN.replace(b" ", "\N{NO-BREAK SPACE}".encode()),
        CLEAN.replace(b"\n", b"# a: 1, \xe9\n\n"),
        CLEAN.strip(),
        b"\xef\xbb\xbf" + CLEAN,
        b"\xef\xbb\xbf# note\n" + CLEAN,
        b"+1.0 qid:7 3:45E-1 1:+2.\n-1 qid:-7\n2 2:-.001\n",
    ],
)
def test_files_as_people_save_them(text):
    X, y = load(text)
    assert_array_equal(X.toarray(), [[2, 0, 4.5], [0, 0, 0], [0, -1e-3, 0]])
    assert_array_equal(y, [1, -1, 2])


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"1 1:oops", "value 'oops' is not a number"),
        (b"1 1:", "value '' is not"),
        (b"1 1:1_0", "value '1_0' is not"),
        (b"1 1:2e", "value '2e' is not"),
        (b"1 1:2,5", "value '2,5' is not"),
        (b"1 1:2:3", "value '2:3' is not"),
        (b"1 1:1e999", "too large"),
        (b"1 2:1 1:1 2:1", "index 2 appears twice"),
        (b"1 -1:1", "index '-1'"),
        (b"1 0:1", "zero_based=True"),
        (b"1 99999999999999999999:1", "index '9+' is not"),
        (b"1 2 3", "expected index:value"),
        (b"1:1", "expected a label"),
        (b"cat 1:1", "label 'cat'"),
        (b"1,2 1:1", "multilabel=True"),
        ("1 1:1".encode("utf-16"), "UTF-16"),
    ],
)
def test_errors_name_the_first_bad_line(line, cause, ending, small_pieces):
    text = ending.join([b"# top", b"", *[b"1 1:1"] * 90, line, *[b"1 1:1"] * 90, b"worse"])
    with pytest.raises(ValueError, match=f"line 93: .*{cause}"):
        load(text, zero_based=False)
    chunks = iter_svmlight_file(io.BytesIO(text), chunk_size=1e-4, n_features=2, zero_based=False)
    with pytest.raises(ValueError, match=f"line 93: .*{cause}"):
        list(chunks)


@pytest.mark.parametrize("spelling", ["%r", "%.6g", "%.15g", "%.16g", "%.18e", "%.25e", "%.30f"])
def test_values_are_rounded_as_python_rounds_them(spelling):
    words = [spelling % value for value in random_floats(5000).tolist() if abs(value) < 1e308]
    assert_array_equal(values_of(words), list(map(float, words)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_beside_a_tie(dtype):
    rng = np.random.default_rng(0)
    low = (rng.uniform(1, 2, 300) * 10.0 ** rng.integers(-44, 30, 300)).astype(dtype)
    high = np.nextafter(low, np.inf)
    with localcontext(prec=400):
        ties = [(Decimal(float(a)) + Decimal(float(b))) / 2 for a, b in zip(low, high, strict=True)]
        assert_array_equal(values_of([tie.next_plus() for tie in ties], dtype=dtype), high)
        assert_array_equal(values_of([tie.next_minus() for tie in ties], dtype=dtype), low)
    even = np.where(low.view(f"i{low.itemsize}") % 2, high, low)
    assert_array_equal(values_of(ties, dtype=dtype), even)


@pytest.mark.filterwarnings("ignore:.*encountered in reduce")  # scikit-learn's check adds them up
def test_written_values_are_short_and_read_back_to_the_bit():
    values = random_floats(20_000)
    text = dumped(values[:, None], values)
    for X, y in load(text), datasets.load_svmlight_file(io.BytesIO(text)):
        assert_array_equal(X.toarray()[:, 0], values)
        assert_array_equal(y, values)
    row = [0.1, -2.5, 3, 0, 1e-4, 1.5e-5, 1e16, 123456.789, 1e100]
    spelled = b"1 0:0.1 1:-2.5 2:3 4:0.0001 5:1.5e-05 6:1e+16 7:123456.789 8:1e+100\n"
    assert dumped([row], [1]) == spelled


@given(st.integers(0, 999), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_both_directions_agree_with_scikit_learn(seed, zero_based, multilabel, queries, single):
    rng = np.random.default_rng(seed)
    X = text_like(30, 50, 3, seed)[0]
    y = rng.integers(2, size=(30, 3)) if multilabel else rng.normal(size=30)
    options = {"zero_based": zero_based, "multilabel": multilabel}
    query_id = rng.integers(-(2**62), 2**62, 30) >> seed % 60 if queries else None
    theirs = io.BytesIO()
    datasets.dump_svmlight_file(X, y, theirs, query_id=query_id, comment="a\nb", **options)
    options_in = {**options, "query_id": queries, "dtype": np.float32 if single else np.float64}
    for text in theirs.getvalue(), dumped(X, y, query_id=query_id, comment="a\nb", **options):
        ours = load(text, **options_in)
        expected = datasets.load_svmlight_file(io.BytesIO(text), **options_in)
        assert type(ours[0]) is type(expected[0])
        assert_array_equal(ours[0].toarray(), expected[0].toarray(), strict=True)
        assert [list(part) for part in ours[1:]] == [list(part) for part in expected[1:]]


def test_multilabel_row_with_nothing_in_it_survives():
    X, y = load(dumped([[0], [1]], [[0, 0], [1, 1]], multilabel=True), multilabel=True)
    assert (X.toarray().tolist(), y) == ([[0], [1]], [(), (0, 1)])


def test_long_unsorted_row_and_huge_index():
    order = np.random.default_rng(0).permutation(5000) + 1
    X, _ = load(b"1 " + b" ".join(b"%d:%d" % (index, index) for index in order))
    assert_array_equal(X.toarray()[0], np.arange(5000) + 1)
    X, _ = load(b"1 1:1\n1 5000000000:2\n")
    assert (X.shape, X.indices.tolist()) == ((2, 5_000_000_000), [0, 4_999_999_999])


@pytest.mark.parametrize("length", [1, 7, 64, 1000])
def test_byte_ranges_tile_the_file(length):
    X, y = text_like(12, 9, 2)
    text = dumped(X, y, comment="note")
    parts = [
        load(text, n_features=9, offset=at, length=length) for at in range(0, len(text), length)
    ]
    assert_array_equal(sp.vstack([part[0] for part in parts]).toarray(), X.toarray())


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz"])
def test_paths_and_chunks(suffix, tmp_path, small_pieces):
    X, y = text_like(300, 40, 5)
    dump_svmlight_file(X, y, path := tmp_path / f"data{suffix}", zero_based=False)
    whole, chunks = load_svmlight_file(path), list(iter_svmlight_file(path, chunk_size=0.004))
    assert len(chunks) > 3
    assert_array_equal(whole[0].toarray(), X.toarray())
    assert_array_equal(sp.vstack([chunk[0] for chunk in chunks]).toarray(), X.toarray())
    assert_array_equal(np.concatenate([chunk[1] for chunk in chunks]), y)
    if suffix:
        path.write_bytes(path.read_bytes()[:-20])
        with pytest.raises(ValueError, match="cannot be decompressed"):
            load_svmlight_file(path)


def test_several_files_share_their_columns():
    X, _, other, _ = load_svmlight_files([io.BytesIO(b"1 0:1\n"), io.BytesIO(b"1 2:5\n")])
    assert (X.toarray().tolist(), other.toarray().tolist()) == ([[1, 0, 0]], [[0, 0, 5]])
    with pytest.raises(ValueError, match="contains 3 features"):
        load(CLEAN, n_features=2)
    with pytest.raises(ValueError, match="int32 cannot hold"):
        load(CLEAN, dtype=np.int32)
    assert load(b"")[0].shape == (0, 1)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "data").write_bytes(CLEAN)
    path.chmod(0o600)

    def write_half():
        with replacing(path) as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert (os.listdir(tmp_path), path.read_bytes()) == (["data"], CLEAN)
    dump_svmlight_file([[1]], [2], path)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"2 0:1\n", 0o600)


class Trickle:
    """A file that has only `read`, and gives a few bytes at a time."""

    def __init__(self, text, most):
        self._stream, self._most = io.BytesIO(text), most

    def read(self, size):
        return self._stream.read(min(size, self._most))


@given(
    st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 90), st.integers(1, 400), st.booleans()
)
def test_reads_and_blocks_may_end_anywhere(ending, most, block, has_last_break):
    X, y = text_like(30, 200, 9)
    text = dumped(X, y).strip().replace(b"\n", ending) + ending * has_last_break
    options = {"chunk_size": block / 2**20, "n_features": 200, "zero_based": True}
    with patch.object(svmlight_blocks, "_READ_BYTES", 16):  # so lines outgrow the buffer
        tables, labels = zip(*iter_svmlight_file(Trickle(text, most), **options), strict=True)
        with pytest.raises(ValueError, match="line 31:"):
            list(iter_svmlight_file(Trickle(text.strip() + ending + b"x", most), **options))
    assert_array_equal(sp.vstack(tables).toarray(), X.toarray())
    assert_array_equal(np.concatenate(labels), y)


def test_marks_are_counted_past_the_range_of_their_narrow_sums():
    text = np.frombuffer(
        b":" * 70_000 + b"," * 70_001 + b"\r\n" * 70_002 + b"\n" * 70_000, np.uint8
    )
    assert count_marks(text) == (140_002, 70_000, 70_001)
