import io
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from fastml import SVC, SVCCV, SVRCV, gram, save
from tests.support import blobs, kkt_gap, text_like, wave

pytestmark = pytest.mark.filterwarnings("ignore:The best setting")
CS, GAMMAS = [10, 0.1, 1], [0.02, 0.3]
X2, Y2 = blobs(200)
PROBLEMS = {
    "binary": (*blobs(1300), {}),
    "many classes": (*blobs(600, 6), {"class_weight": "balanced"}),
    "many small pairs": (*blobs(2200, 9), {"cv": 2}),
    "broken ties": (*blobs(600, 6), {"break_ties": True}),
    "scorer of many classes": (*blobs(600, 6), {"scoring": "f1_macro"}),
    "mid-sized pairs": (*blobs(1800, 3), {"cv": 3}),
    "large pairs": (*blobs(2850, 3), {"cv": 2}),
    "wide": (blobs(900, 3, features=300)[0] / 4, blobs(900, 3)[1], {"cv": 2}),
    "sparse": (*text_like(500, 400, 10), {"scoring": "roc_auc"}),
    "table": (pd.DataFrame(X2, columns=list("abcd")), np.array(["x", "y"])[Y2], {"kernel": "poly"}),
    "groups": (X2, Y2, {"cv": GroupKFold(3), "scoring": "f1"}),
    "absent class": (X2, np.where(np.arange(200) < 9, 2, Y2), {"cv": KFold(3)}),
    "linear": (X2, Y2, {"kernel": "linear"}),
    "precomputed": (gram(X2), Y2, {"kernel": "precomputed"}),
    "callable": (X2, Y2, {"kernel": gram}),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_classification_scores_are_those_of_grid_search(name):
    X, y, options = PROBLEMS[name]
    groups = np.arange(len(y)) // 7 if name == "groups" else None
    ours = SVCCV(Cs=CS, gammas=GAMMAS, tol=1e-6, **options).fit(X, y, groups=groups)
    searching = {key: options[key] for key in options.keys() & {"cv", "scoring"}}
    machine = svm.SVC(tol=1e-6, **{key: options[key] for key in options.keys() - searching})
    grid = {"C": CS} | ({} if name in ("linear", "precomputed", "callable") else {"gamma": GAMMAS})
    theirs = GridSearchCV(machine, grid, **searching).fit(X, y, groups=groups)
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert_allclose(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-4
    )
    assert ours.best_params_ == theirs.best_params_
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("rows", [150, 1500, 1900])
def test_regression_scores_are_those_of_grid_search(rows, form):
    X, y = wave(rows)
    searching = {"cv": TimeSeriesSplit(2), "scoring": "neg_mean_absolute_error"}
    ours = SVRCV(Cs=CS, gammas=["scale", 0.02], epsilons=[0.3, 0.05], **searching).fit(
        form(X), y + 50
    )
    grid = {"C": CS, "gamma": ["scale", 0.02], "epsilon": [0.3, 0.05]}
    theirs = GridSearchCV(svm.SVR(), grid, **searching).fit(X, y + 50).cv_results_
    assert ours.cv_results_["params"] == theirs["params"]
    assert_allclose(ours.cv_results_["mean_test_score"], theirs["mean_test_score"], atol=5e-4)


@pytest.mark.parametrize("C", [1, 1e5])
def test_held_out_decisions_are_within_tol_of_the_models_own(C):
    def error(model, X, y):
        shared = model.decision_function(X)
        return np.abs(
            shared[1:] - model.decision_function(X[1:])
        ).max()  # other rows are not shared

    search = SVCCV(Cs=[C], gammas=[0.01], cv=2, scoring=error).fit(*blobs(1000))
    assert search.best_score_ < search.tol


def test_default_grids_follow_the_scale_of_the_data():
    X, y = wave(200)
    plain, scaled = SVRCV().fit(X, y), SVRCV(tol=1).fit(1e4 * X, 1e3 * y)
    assert plain.best_score_ > 0.85
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=0.005)


def test_threads_change_no_score():
    X, y = blobs(1500, 5)
    one, three = (SVCCV(Cs=CS, gammas=GAMMAS, n_jobs=n).fit(X, y).cv_results_ for n in (1, 3))
    assert_array_equal(one["mean_test_score"], three["mean_test_score"])


def test_edge_warning_progress_and_time_limit(capsys):
    with pytest.warns(UserWarning, match="edge: C=10 is the largest"):
        search = SVCCV(Cs=CS, gammas=[1e-3], verbose=True, probability=True).fit(X2, Y2)
    assert "3 of 3 settings done" in capsys.readouterr().out
    expected = SVC(C=10, gamma=1e-3, probability=True).fit(X2, Y2).predict_proba(X2)
    assert_array_equal(search.predict_proba(X2), expected)
    with pytest.warns(ConvergenceWarning) as caught:
        search = SVCCV(max_time=1e-9).fit(*blobs(1500))
    assert any("untried" in str(warning.message) for warning in caught)
    assert np.isfinite(search.best_score_)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "sigmoid"])
@pytest.mark.parametrize("Search", [SVCCV, SVRCV])
def test_every_model_of_a_large_fold_meets_tol(Search, kernel):
    X, y = blobs(2600, features=3) if Search is SVCCV else wave(2600, 3)
    train, options = np.arange(2400), {"epsilons": [0.1]} if Search is SVRCV else {}

    def gap(model, *_):
        return kkt_gap(model, X[train], y[train])

    search = Search(
        Cs=[0.1, 3, 3000], gammas=[0.3], kernel=kernel, cv=[(train, np.arange(2400, 2600))],
        scoring=gap, **options,
    ).fit(X, y)  # fmt: skip
    assert search.cv_results_["mean_test_score"].max() <= 1e-3 + 1e-8


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_scorer_that_takes_no_weights(wrapped):
    def hits(y, predicted):
        return np.mean(y == predicted)

    X, y = blobs()
    scoring = make_scorer(hits) if wrapped else lambda model, X, y: hits(y, model.predict(X))
    weights, folds = 1.0 + y, list(KFold(3).split(X))
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        search = SVCCV(Cs=[1], gammas=[0.3], scoring=scoring, cv=folds).fit(X, y, weights)
    expected = [SVC(gamma=0.3).fit(X[a], y[a], weights[a]).score(X[b], y[b]) for a, b in folds]
    assert search.best_score_ == pytest.approx(np.mean(expected))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [SVCCV, SVRCV])
@pytest.mark.parametrize("inner", [GroupKFold(3), 3])
def test_groups_are_routed_if_the_splitter_asks(kind, inner):
    (X, y), groups = blobs(), np.arange(90) // 9
    search, (train, test) = (
        kind(Cs=[1], gammas=[0.3], cv=inner),
        next(GroupKFold(2).split(X, y, groups)),
    )
    with config_context(enable_metadata_routing=True):
        results = cross_validate(
            search, X, y, cv=GroupKFold(2), params={"groups": groups}, return_estimator=True
        )
    search.fit(X[train], y[train], groups=None if inner == 3 else groups[train])
    assert results["estimator"][0].best_score_ == search.best_score_
    assert results["test_score"][0] == search.score(X[test], y[test])


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sp.coo_array])
@pytest.mark.parametrize("Search", [SVCCV, SVRCV])
def test_a_preprocessor_is_fitted_inside_each_fold(Search, form):
    """On noise, columns that were chosen with the test rows' help would score far too well."""
    rng = np.random.default_rng(0)
    X, y = form(rng.normal(size=(120, 200))), rng.integers(2, size=120)
    preprocessor = make_pipeline(SelectKBest(k=5), MaxAbsScaler())
    options = {"epsilons": [0.1]} if Search is SVRCV else {}
    ours = Search(Cs=CS, gammas=GAMMAS, preprocessor=preprocessor, tol=1e-8, **options).fit(X, y)
    peer = Pipeline([("first", preprocessor), ("m", getattr(svm, Search.__name__[:3])(tol=1e-8))])
    theirs = GridSearchCV(peer, {"m__C": CS, "m__gamma": GAMMAS}).fit(X, y)
    for key in "split0_test_score", "mean_test_score":
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-5)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).best_estimator_.predict(X), ours.predict(X))
    assert (ours.n_features_in_, ours.gamma_) == (200, ours.best_params_["gamma"])
    assert not hasattr(preprocessor, "n_features_in_")
    with pytest.raises(TypeError, match="preprocessor"):
        save(ours, io.BytesIO())


def test_a_preprocessor_may_take_texts():
    texts = [f"{mood} item {n}" for n in range(20) for mood in ("good fine", "bad poor")]
    search = SVCCV(preprocessor=TfidfVectorizer()).fit(texts, [1, 0] * 20)
    assert search.predict(["poor item", "good"]).tolist() == [0, 1]


def test_gamma_is_public_for_kernels_that_have_one():
    assert SVC().fit(X2, Y2).gamma_ == pytest.approx(svm.SVC().fit(X2, Y2)._gamma)
    assert SVC(gamma="auto", n_landmarks=9).fit(X2, Y2).gamma_ == 0.25
    assert not hasattr(SVC(), "gamma_")
    assert not hasattr(SVC(kernel="linear").fit(X2, Y2), "gamma_")


@pytest.mark.parametrize(
    ("rows", "classes", "Cs"), [(900, 9, [0.02, 1, 30]), (2400, 2, [1, 500]), (3300, 3, [1, 500])]
)
def test_accuracy_counts_the_votes_of_each_folds_own_model(rows, classes, Cs):
    X, y = blobs(rows, classes, gap=0.7)
    y = np.where(np.arange(rows) < 5, classes, y)  # a class that the first fold has never seen
    splits = [(np.arange(9, rows), np.arange(rows // 2)), (np.arange(rows // 2), np.arange(rows))]
    search = SVCCV(Cs=Cs, gammas=[0.2], cv=splits)
    ours = search.fit(X, y).cv_results_
    search.set_params(scoring=lambda model, X, y: model.score(X[::-1], y[::-1]))
    for split in "split0_test_score", "split1_test_score":
        assert_allclose(ours[split], search.fit(X, y).cv_results_[split], atol=2.1 / rows)


@pytest.mark.parametrize("cycles", [0, 3e6])
def test_compiled_shrinking_may_end_at_any_depth(cycles, monkeypatch):
    monkeypatch.setattr("fastml._dual.decomposition._COMPILED_CYCLES", cycles)
    X, y = blobs(3000, gap=0.7)
    everyone = [(np.arange(len(y)),) * 2]
    search = SVCCV(Cs=[1, 30], gammas=[0.3], cv=everyone, scoring=lambda m, *_: kkt_gap(m, X, y))
    assert (search.fit(X, y).cv_results_["mean_test_score"] <= 1e-3).all()
    search.set_params(max_iter=1500, scoring=lambda model, *_: model.n_iter_[0])
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert search.fit(X, y).cv_results_["mean_test_score"].max() == 1500
