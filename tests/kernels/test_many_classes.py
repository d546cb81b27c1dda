"""Predictions among many classes, which skip most pairs or share them out between threads."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import svm

from fastml import SVC, gram
from fastml._multiclass.knockout import winners_among
from fastml._multiclass.probabilities import class_probabilities
from fastml._multiclass.screening import quick_winners
from fastml._runtime.threads import ThreadPool


def clusters(classes, seed=0):
    """Training rows in classes of uneven sizes, their labels, and rows between the classes."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(classes, 9))
    y = np.repeat(np.arange(classes), random.integers(2, 24, classes))
    X = centres[y] + random.normal(size=(len(y), 9)) * 0.7
    return X, y, random.normal(size=(400, 9))


def tally(decisions, classes):
    first, second = np.triu_indices(classes, 1)
    chosen = np.where(decisions > 0, first, second)
    return np.array([np.bincount(own, minlength=classes) for own in chosen])


@pytest.mark.parametrize("seed", range(8))
def test_a_clear_winner_is_a_class_that_leads_all_others_by_the_bound(seed):
    random = np.random.default_rng(seed)
    first, second = np.triu_indices(classes := 3 + 2 * seed, 1)
    strengths = random.normal(size=(500, classes)) * 3
    decisions = strengths[:, first] - strengths[:, second] + random.normal(size=(500, len(first)))
    decisions, bounds = np.round(decisions, 1, np.empty(decisions.shape)), random.random(len(first))
    leads = np.full((500, classes, classes), np.inf)
    leads[:, first, second], leads[:, second, first] = decisions - bounds, -decisions - bounds
    is_clear = (leads > 0).all(axis=2)
    expected = np.where(is_clear.any(axis=1), is_clear.argmax(axis=1), -1)
    assert 0 < (expected < 0).mean() < 1
    assert_array_equal(winners_among(decisions, bounds, classes), expected)


@pytest.mark.parametrize(
    ("kernel", "form"),
    [
        ("rbf", np.asarray),
        ("rbf", sp.csr_array),
        ("poly", np.asarray),
        ("linear", np.asarray),
        ("linear", np.float32),
        ("precomputed", None),
        (gram, np.asarray),
    ],
)
def test_a_knockout_predicts_the_class_with_the_most_votes(kernel, form):
    X, y, rows = clusters(30)
    X, rows = (form(X), form(rows)) if form else (gram(X), gram(rows, X))
    model = SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y)
    for _ in range(2):
        votes = tally(model.decision_function(rows), 30)
        has_winner = votes.max(axis=1) == 29
        assert 0.5 < has_winner.mean() < 1
        assert_array_equal(quick_winners(model._model, rows, ThreadPool(1)) >= 0, has_winner)
        assert_array_equal(model.predict(rows), votes.argmax(axis=1))
        assert_array_equal(model.predict(rows[:1]), votes[:1].argmax(axis=1))
        model.intercept_ += 0.05


@pytest.mark.parametrize("kernel", ["poly", "linear"])
def test_a_knockout_does_not_hide_an_overflow(kernel):
    X, y, rows = clusters(30)
    model = SVC(kernel=kernel, C=100).fit(X / 10, y)
    with pytest.raises(ValueError, match="overflow"):
        model.predict(np.sign(rows[:1]) * 1.7e308)


@pytest.mark.parametrize("classes", [10, 18, 70])
def test_every_pair_has_scikit_learns_decision_in_any_batch(classes):
    X, y, rows = clusters(classes)
    options = {"tol": 1e-8, "decision_function_shape": "ovo"}
    model = SVC(**options).fit(X, y)
    decisions = model.decision_function(rows)
    assert_allclose(decisions, svm.SVC(**options).fit(X, y).decision_function(rows), atol=1e-5)
    for count in 1, 7, 13:
        assert_array_equal(model.decision_function(rows[:count]), decisions[:count])


def test_threads_change_no_probability():
    X, y, rows = clusters(70)
    model = SVC(probability=True, n_jobs=1).fit(X, y)
    alone = model.predict_proba(rows)
    assert_array_equal(model.set_params(n_jobs=3).predict_proba(rows), alone)


@pytest.mark.parametrize("spread", [0.1, 3, 1000])
@pytest.mark.parametrize("classes", [3, 4, 9, 41])
def test_coupled_probabilities_solve_the_optimality_conditions(classes, spread):
    first, second = np.triu_indices(classes, 1)
    log_odds = np.random.default_rng(classes).normal(size=(20, len(first))) * spread
    for odds, chances in zip(log_odds, class_probabilities(log_odds, classes), strict=True):
        r = np.zeros((classes, classes))
        r[first, second], r[second, first] = expit([odds, -odds]).clip(1e-7, 1 - 1e-7)
        system = np.pad(np.diag((r * r).sum(axis=0)) - r * r.T, (0, 1), constant_values=1)
        system[-1, -1] = 0
        assert_allclose(chances, np.linalg.inv(system)[:-1, -1], atol=1e-12)
