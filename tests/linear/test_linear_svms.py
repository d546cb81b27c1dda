import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import datasets, svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench import reference
from fastml import SVC, SVR, LinearSVC, LinearSVR
from fastml._linear import coordinate, machines
from fastml._linear.design import Design
from fastml._linear.examples import Part
from fastml._linear.loss_specs import EpsilonInsensitive
from fastml._runtime.threads import ThreadPool
from tests.support import blobs, scores, text_like, wave

MODELS = [
    LinearSVC(), LinearSVC(loss="hinge"), LinearSVC(penalty="l1"),
    LinearSVC(multi_class="crammer_singer"), LinearSVR(epsilon=0.1),
    LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.1),
]  # fmt: skip
EACH = pytest.mark.parametrize("model", MODELS, ids=str)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def peer(model, *data, **changes):
    options = {**model.get_params(), "tol": 1e-10, "max_iter": 10**6, "random_state": 0, **changes}
    for ours_alone in ("n_jobs", "warm_start", "penalize_intercept", "max_time"):
        del options[ours_alone]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return getattr(svm, type(model).__name__)(**options).fit(*data)


def objective(model, X, y):
    """The primal objective, without weights."""
    weights = np.c_[np.atleast_2d(model.coef_), model.intercept_]
    values, power = X @ weights[:, :-1].T + weights[:, -1], 1 + ("squared" in model.loss)
    weights[:, -1] *= getattr(model, "penalize_intercept", True)
    penalty = (
        np.abs(weights).sum() if getattr(model, "penalty", "") == "l1" else (weights**2).sum() / 2
    )
    if not hasattr(model, "classes_"):
        return (
            penalty
            + model.C * (np.maximum(abs(y - values[:, 0]) - model.epsilon, 0) ** power).sum()
        )
    own = y[:, None] == model.classes_[-len(weights) :]
    if model.multi_class == "crammer_singer":
        return penalty + model.C * ((values + ~own).max(axis=1) - values[own]).sum()
    return penalty + model.C * (np.maximum(1 - (2 * own - 1) * values, 0) ** power).sum()


@given(
    st.sampled_from(MODELS), st.integers(2, 4), st.sampled_from([3, 12, 600]), st.booleans(),
    st.sampled_from([0.03, 1]), st.sampled_from([None, 0.5, 3]), st.integers(0, 99),
)  # fmt: skip
def test_same_model_as_liblinear(model, classes, features, sparse, C, scaling, seed):
    X, y = blobs(70, classes, features, seed=seed)
    X[np.abs(X) < 0.3] = 0
    data = sp.csr_array(X) if sparse else X, y, np.random.default_rng(seed).uniform(0.5, 2, 70)
    model = clone(model).set_params(
        C=C, tol=1e-10, fit_intercept=bool(scaling), intercept_scaling=scaling or 1
    )
    if isinstance(model, LinearSVC):
        model.set_params(class_weight=[None, "balanced", {1: 3}][seed % 3])
    # LIBLINEAR's Crammer-Singer solver ignores max_iter, and on wide rows never reaches 1e-10.
    theirs = peer(model, *data, max_iter=20_000, tol=1e-6)
    assume(theirs.n_iter_ < 20_000)  # otherwise LIBLINEAR gave up short of the optimum
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The penalty on the intercept")
        model.fit(*data)
    assert (model.coef_.shape, np.shape(model.intercept_)) == (
        theirs.coef_.shape,
        np.shape(theirs.intercept_),
    )
    assert_allclose(scores(model, X), scores(theirs, X), atol=2e-3)


@pytest.mark.parametrize("squared", [False, True])
def test_same_model_as_the_reference(squared):
    X, y = blobs(60)
    ours = LinearSVC(loss="squared_" * squared + "hinge").fit(X, y)
    expected = reference.linear_svc(X, 2.0 * y - 1, squared=squared, tol=1e-6)
    assert_allclose(np.r_[ours.coef_[0], ours.intercept_], np.r_[expected], atol=1e-4)
    X, y = wave(40, seed=1)
    ours = LinearSVR(loss="squared_" * squared + "epsilon_insensitive", epsilon=0.2).fit(X, y)
    expected = reference.linear_svr(X, y, epsilon=0.2, squared=squared, tol=1e-6)
    assert_allclose(np.r_[ours.coef_, ours.intercept_], np.r_[expected], atol=1e-4)


@EACH
@pytest.mark.parametrize(
    "data", [blobs(40_000, 3), text_like(2500, 6000, 50)], ids=["tall", "text"]
)
def test_objective_is_within_tol_on_larger_data(model, data):
    X, y = data[0], data[1] + (np.arange(len(data[1])) % 9 == 0) * (2 - data[1])
    model = clone(model).set_params(C=0.3).fit(X, y)
    assert objective(model, X, y) <= (1 + 1e-4) * objective(
        peer(model, X, y, tol=1e-5, max_iter=1500), X, y
    )


@given(
    st.integers(1, 70), st.integers(1, 20), st.booleans(), st.sampled_from(["f4", "f8"]),
    st.lists(st.sampled_from([0.0, 0.4, 1.0]), min_size=1, max_size=4), st.integers(0, 99),
)  # fmt: skip
def test_the_dual_sum_follows_whole_and_partial_steps(
    rows, features, one_sided, dtype, lengths, seed
):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(rows, features)).astype(dtype), rng.normal(size=rows)
    part = Part(Design(X, ThreadPool(1)), y, weights := rng.integers(0, 3, rows) * 1.0)
    loss = EpsilonInsensitive(1.0, 0.0, 0.1, squared=True, one_sided=one_sided)(part, 1.0)
    coefs, direction, Z = *part.design.zero_coefs(2)[:, None], np.c_[X, np.ones(rows)]
    coefs[0, : features + 1] = rng.normal(size=features + 1)
    dual_sum = loss.start_at(coefs) + loss.advance(0.0)
    for length in lengths:
        direction[0, : features + 1] = rng.normal(size=features + 1)
        loss.set_direction(direction)
        dual_sum += loss.advance(length)
        coefs += length * direction
        residuals = y - Z @ coefs[0, : features + 1]
        duals = 2 * np.sign(residuals) * np.maximum(abs(residuals) - 0.1, 0)
        duals[one_sided & (duals * y < 0)] = 0
        assert_allclose(dual_sum[0, : features + 1], (weights * duals) @ Z, atol=1e-9)


@EACH
@pytest.mark.parametrize(("rows", "features"), [(300, 8), (45, 700)])
def test_converges_on_columns_of_very_different_scale(model, rows, features):
    X, y = blobs(rows, 3, features)
    X *= np.geomspace(1, 1000, features)
    model = clone(model).fit(X, y)
    theirs = peer(model, X, y, max_iter=300, tol=0.1)
    assert objective(model, X, y) <= (1 + 1e-4) * objective(theirs, X, y)


@pytest.mark.parametrize(
    "data",
    [blobs(300), blobs(80, features=700), text_like(2100, 2500, 20)],
    ids=["narrow", "few rows", "large"],
)
def test_free_intercept_solves_the_textbook_problem(data):
    X, y = data
    pairs = [
        (LinearSVC(loss="hinge"), SVC(kernel="linear", tol=1e-9)),
        (LinearSVR(epsilon=0.1), SVR(kernel="linear", tol=1e-9)),
    ]
    for ours, textbook in pairs:
        ours.set_params(penalize_intercept=False, tol=1e-8).fit(X, y + 50)
        assert_allclose(scores(ours, X), scores(textbook.fit(X, y + 50), X), atol=1e-4)


@EACH
def test_free_intercept_follows_shifted_columns(model):
    X, y = blobs(200, 3)
    model = clone(model).set_params(penalize_intercept=False)
    expected = model.fit(X, y).coef_
    assert_allclose(model.fit(X + 1e7, y).coef_, expected, atol=1e-4)


@EACH
def test_spoiling_intercept_gets_a_warning(model):
    X, y = blobs(200, gap=3)
    with pytest.warns(UserWarning, match="penalty on the intercept"):
        clone(model).fit(X[:, :1] + 1000, y)


def test_common_words_need_no_trial_of_a_free_intercept(monkeypatch):
    """They lie far from zero in deviations, but are too short to move the intercept."""
    X, y = text_like(300, 3000, 20)
    common = np.random.default_rng(0).uniform(0.02, 0.04, (300, 10))
    monkeypatch.setattr(machines, "_minimise", fits := Mock(wraps=machines._minimise))
    LinearSVC().fit(sp.hstack([X, common], format="csr"), np.arange(300) % 10 * y)
    assert fits.call_count == 10


def test_shifted_target_gets_a_warning_and_a_remedy():
    X, _ = blobs(100)
    y = X @ [1, -2, 0.5, 0] + 1000
    with pytest.warns(UserWarning, match="penalize_intercept=False"):
        LinearSVR().fit(X, y)
    assert LinearSVR(penalize_intercept=False).fit(X, y).score(X, y) > 0.9999


def test_iris_petals():
    iris = datasets.load_iris()
    model = make_pipeline(StandardScaler(), LinearSVC(C=1, loss="hinge"))
    assert model.fit(iris.data[:, 2:], iris.target == 2).predict([[5.5, 1.7]]).tolist() == [True]


@EACH
@pytest.mark.parametrize("features", [4, 700])
def test_warm_start_saves_work_and_changes_nothing(model, features):
    X, y = blobs(200, 3, features)
    model = clone(model).set_params(warm_start=True, tol=1e-7)
    cold = model.fit(X, y).n_iter_
    assert model.fit(X, y).n_iter_ < cold
    for C, rows, labels in (3, slice(None), y), (3, slice(None), y[::-1]), (0.5, slice(150), y):
        model.set_params(C=C).fit(X[rows], labels[rows])
        fresh = clone(model).fit(X[rows], labels[rows])
        assert objective(model, X[rows], labels[rows]) == pytest.approx(
            objective(fresh, X[rows], labels[rows]), rel=2e-7
        )


@EACH
@pytest.mark.parametrize("features", [4, 700])
@pytest.mark.parametrize("max_iter", [0, 1, 3])
def test_max_iter_warns_and_leaves_a_usable_model(model, features, max_iter):
    X, y = blobs(200, 3, features)
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}.*gap"):
        model = clone(model).set_params(max_iter=max_iter, tol=1e-12).fit(X, y)
    assert model.n_iter_ == max_iter
    assert np.isfinite(scores(model, X)).all()


def test_class_without_sample_weight_is_removed():
    X, y = blobs(classes=3)
    model = LinearSVC().fit(X, y, y != 0)
    assert model.classes_.tolist() == [1, 2]
    assert_allclose(model.coef_, LinearSVC().fit(X[y != 0], y[y != 0]).coef_, atol=1e-7)


def test_l1_penalty_gives_exact_zeros_and_needs_the_squared_hinge():
    X, y = blobs(200, features=30, gap=3)
    assert np.flatnonzero(LinearSVC(penalty="l1", C=0.01).fit(X, y).coef_).tolist() == [0, 1]
    with pytest.raises(ValueError, match="not supported"):
        LinearSVC(penalty="l1", loss="hinge").fit(X, y)


@pytest.mark.parametrize("C", [1e-4, 1e-2, 1, 100])
@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_iris, datasets.load_digits])
def test_centred_classes_get_no_intercept_warning(load, C):
    X, y = load(return_X_y=True)
    assert make_pipeline(StandardScaler(), LinearSVC(C=C)).fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("scaling", [1, 10])
@pytest.mark.parametrize("offset", [1e4, 1e5, 1e6])
def test_a_distant_target_of_wide_rows_gets_a_warning(offset, scaling):
    random = np.random.default_rng(0)
    X = sp.random_array((300, 3000), density=0.01, rng=random, format="csr")
    with pytest.warns(UserWarning, match="penalty on the intercept"):
        LinearSVR(C=0.1, intercept_scaling=scaling).fit(X, random.normal(size=300) + offset)


def test_target_a_few_deviations_from_zero_gets_a_warning():
    with pytest.warns(UserWarning, match="penalty on the intercept"):
        LinearSVR().fit(*datasets.load_diabetes(return_X_y=True))


@pytest.mark.parametrize("model", [model for model in MODELS if "l1" not in str(model)], ids=str)
@pytest.mark.parametrize("tol", [1e-2, 1e-4])
def test_coordinate_descent_alone_finds_a_free_intercept(model, tol, monkeypatch):
    X, y = text_like(1500, 6000, 80)
    y = y + (np.arange(1500) % 7 == 0) * (2 - y) + 30
    model = clone(model).set_params(penalize_intercept=False, tol=tol)
    with monkeypatch.context() as patches:
        patches.setattr("fastml._linear.machines.solve_by_coordinates", lambda *_: False)
        by_newton = clone(model).set_params(tol=1e-6).fit(X, y)
    monkeypatch.setattr("fastml._linear.machines.solve_by_newton", None)
    reached, least = (objective(own, X, y) for own in (model.fit(X, y), by_newton))
    assert (reached - least) / reached <= model.gap_ <= tol


@EACH
@pytest.mark.parametrize("warm_start", [False, True])
def test_unused_features_change_nothing(model, warm_start):
    X, y = text_like(200, 300, 20)
    spread = sp.csr_array((X.data, 1 + 50 * X.indices, X.indptr), shape=(200, 15_003))
    narrow, wide = (clone(model).set_params(warm_start=warm_start) for _ in range(2))
    for C in 0.5, 1:
        narrow.set_params(C=C).fit(X, y)
        wide.set_params(C=C).fit(spread, y)
    assert np.count_nonzero(wide.coef_) == np.count_nonzero(wide.coef_[..., 1::50])
    assert_allclose(scores(wide, spread), scores(narrow, X), atol=1e-3)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_free_intercept_on_constant_and_tiny_targets(loss):
    (X, y), model = wave(1000), LinearSVR(loss=loss, penalize_intercept=False)
    assert_allclose(model.fit(X, np.full(1000, 0.7)).predict(X), 0.7)
    assert model.fit(X, y * 1e-9).score(X, y * 1e-9) > 0.8


def test_many_categories_are_solved_without_a_factor(monkeypatch):
    """Each would cost as much as a thousand passes over so few entries."""
    random = np.random.default_rng(0)
    codes, x = random.integers(0, 2000, 8000), random.normal(size=8000)
    X = sp.hstack([sp.csr_array((np.ones(8000), (np.arange(8000), codes))), x[:, None]]).tocsr()
    y = random.normal(size=2000)[codes] + x + random.normal(size=8000) / 3
    monkeypatch.setattr("fastml._linear.directions.Cholesky", None)
    assert LinearSVR(penalize_intercept=False).fit(X, y).converged_


@pytest.mark.parametrize("penalize_intercept", [True, False])
def test_tall_tables_of_categories_spend_no_passes_on_a_squared_loss(penalize_intercept):
    random = np.random.default_rng(0)
    codes = random.integers(0, 100, (8000, 7)) + 100 * np.arange(7)
    X = sp.csr_array((np.ones(codes.size), codes.ravel(), np.arange(0, codes.size + 1, 7)))
    y = X @ random.normal(size=700) + random.normal(size=8000) > 0
    model = LinearSVC(penalize_intercept=penalize_intercept).fit(X, y)
    assert model.converged_
    assert model.n_iter_ < 20  # coordinate descent takes over sixty


@pytest.mark.parametrize("tol", [0.3, 1e-2, 1e-5])
@pytest.mark.parametrize("offset", [0, 30])
def test_gap_on_normalised_texts_counts_the_intercept(offset, tol):
    X, y = text_like(1500, 6000, 50)
    model = LinearSVR(loss="squared_epsilon_insensitive", tol=tol)
    with warnings.catch_warnings(action="ignore"):  # of the target's offset
        model.fit(X, y := y + offset)
    reached, least = objective(model, X, y), objective(peer(model, X, y), X, y)
    assert (reached - least) / reached <= model.gap_ <= tol


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_over_relaxation_shortens_a_slow_coordinate_descent(loss, monkeypatch):
    X, y = blobs(700, 2, 600, gap=1)
    relaxed = LinearSVC(C=0.05, loss=loss, random_state=0).fit(X, y)
    monkeypatch.setattr(coordinate, "_OVER_RELAXATION", 1.0)
    plain = clone(relaxed).fit(X, y)
    assert relaxed.n_iter_ < 0.9 * plain.n_iter_
    assert objective(relaxed, X, y) == pytest.approx(objective(plain, X, y), rel=1e-4)
