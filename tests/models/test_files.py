import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import fastml
from tests.models.kinds import every_kind
from tests.support import ROOT, blobs, scores

STORED = ROOT / "tests" / "stored"


def saved(model):
    fastml.save(model, stream := io.BytesIO())
    return stream.getvalue()


def rewritten(content, change):
    """A well-formed archive whose members `change` has edited."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return stream


@pytest.fixture(scope="module")
def models():
    return every_kind()


def test_every_kind_predicts_the_same_to_the_bit(models):
    classes = {name for name in fastml.__all__ if isinstance(getattr(fastml, name), type)}
    assert {type(model).__name__ for model, _ in models.values()} == classes
    for model, X in models.values():
        assert b"fastml._" not in pickle.dumps(model)
        for twin in fastml.load(io.BytesIO(saved(model))), pickle.loads(pickle.dumps(model)):
            assert_array_equal(scores(twin, X), scores(model, X), strict=True)
            assert_array_equal(twin.predict(X), model.predict(X), strict=True)
            assert (repr(twin), vars(twin).keys()) == (repr(model), vars(model).keys())


@pytest.mark.parametrize("folder", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_files_of_every_released_format_still_work(folder):
    """Written by `python -m tests.models.kinds`. Never rewrite one."""
    cases = pickle.loads((folder / "cases.pickle").read_bytes())
    assert len(cases) == len(list(folder.glob("*.fastml"))) > 10
    for name, (pickled, X, expected) in cases.items():
        X = pd.DataFrame(X) if isinstance(X, dict) else X
        for model in pickled, fastml.load(folder / f"{name}.fastml"):
            if expected.dtype.kind == "f":
                assert_allclose(scores(model, X), expected, rtol=1e-10, atol=1e-11)
            else:
                assert_array_equal(scores(model, X), expected)
            if hasattr(model, "partial_fit"):
                epochs = len(model.cost_history_)
                assert len(model.partial_fit(X, model.predict(X)).cost_history_) == epochs + 1


def test_truncated_flipped_and_foreign_files_are_refused(models):
    model, X = models["svc"]
    content, rng = saved(model), np.random.default_rng(0)
    for damaged in [*(content[:size] for size in range(0, len(content), 97)), pickle.dumps(model)]:
        with pytest.raises(ValueError, match="not a fastml model"):
            fastml.load(io.BytesIO(damaged))
    for place in rng.integers(len(content), size=400):
        flipped = bytearray(content)
        flipped[place] ^= 1 << rng.integers(8)
        try:
            twin = fastml.load(io.BytesIO(flipped))
        except ValueError:
            continue
        assert_array_equal(scores(twin, X), scores(model, X))


def test_newer_file_asks_for_an_upgrade(models):
    def raise_version(members):
        members["model.json"] = json.dumps({"format": "fastml", "version": 99})

    with pytest.raises(ValueError, match="version 99, from a newer fastml"):
        fastml.load(rewritten(saved(models["svr"][0]), raise_version))


@pytest.mark.parametrize("name", ['{"dict": []}', "[]", "1"])
def test_feature_names_must_be_texts(name):
    X, y = blobs()
    model = fastml.SVC().fit(X, y)
    model.feature_names_in_ = np.array(["known"] * X.shape[1], object)

    def rename(members):
        members["model.json"] = members["model.json"].replace(b'"known"', name.encode(), 1)

    with pytest.raises(ValueError, match="feature_names_in_ does not agree"):
        fastml.load(rewritten(saved(model), rename))


def test_no_array_of_another_shape_changes_a_prediction_silently(models):
    refused = 0
    for model, X in models.values():
        content = saved(model)
        for name in zipfile.ZipFile(io.BytesIO(content)).namelist()[1:]:

            def shorten(members, name=name):
                array = np.load(io.BytesIO(members[name]))
                np.save(stream := io.BytesIO(), array[..., :-1] if array.ndim else array)
                members[name] = stream.getvalue()

            try:
                twin = fastml.load(rewritten(content, shorten))
            except ValueError:
                refused += 1
                continue
            assert_array_equal(twin.predict(X), model.predict(X))
    assert refused > 50


def test_what_a_file_cannot_hold(tmp_path):
    X, y = blobs()
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(TypeError, match="callable kernel 'gram'"):
        fastml.save(fastml.SVC(kernel=fastml.gram).fit(X, y), path)
    with pytest.raises(NotFittedError):
        fastml.save(fastml.SVC(), path)
    assert path.read_text() == "old"

    class Plain:
        def step(self, params, gradient, learning_rate):
            return params - learning_rate * gradient

    for name, model in [
        ("cv", fastml.SVCCV(Cs=[1], gammas=[1], cv=KFold(2))),
        ("optimizer", fastml.GDRegressor(optimizer=Plain())),
        ("random_state", fastml.LinearSVC(random_state=np.random.RandomState(0))),
    ]:
        before = getattr(model.fit(sp.csr_array(X), y), name)
        with pytest.warns(UserWarning, match=f"The {name} .* left out"):
            fastml.save(model, path)
        assert getattr(model, name) is before
        assert_array_equal(scores(fastml.load(path), X), scores(model, X))
