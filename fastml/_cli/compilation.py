"""`fastml compile`: small jobs on synthetic data that between them call every compiled loop.

A loop is compiled once for each form of its input, so each job runs on every form.
"""

import io
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, is_regressor

import fastml
from fastml._algebra.linear_scores import LinearScores
from fastml._arrays import Array, Matrix
from fastml._dual._loops.smo import optimise
from fastml._dual._loops.variables import Variables
from fastml._dual.active_set import ActiveSet
from fastml._dual.cache import KernelRows
from fastml._dual.context import Budget
from fastml._dual.neighbours import select_sets
from fastml._dual.side_by_side import SideBySideSolver
from fastml._dual.working_set import WorkingSetSolver
from fastml._estimators.functions import function_of, shapley_values
from fastml._jit.decorators import cache_is_writable
from fastml._kernels.functions import Kernel
from fastml._kernels.named import NamedOperator
from fastml._runtime.progress_bar import ProgressBar
from fastml._runtime.threads import ThreadPool

_Form = Callable[[Array], Matrix]
_Job = Callable[[], object]


def fill_cache() -> None:
    if not cache_is_writable(optimise):
        raise OSError("No cache folder is writable. Set NUMBA_CACHE_DIR to one that is.")
    jobs = [*_kernel_jobs(), *_linear_jobs(), _write_and_read]
    bar = ProgressBar(total=len(jobs), desc="Compiling", disable=not sys.stderr.isatty())
    with bar, warnings.catch_warnings(action="ignore"):  # these fits need not converge
        for job in jobs:
            job()
            bar.update()
    print("The cache now holds every compiled loop.")


def _csr(index: type, dtype: type, X: Array) -> sp.csr_array:
    """Wide rows lose their small values, or else they would be made dense again."""
    table = sp.csr_array((X if X.shape[1] < 100 else X * (abs(X) > 1)).astype(dtype))
    table.indices, table.indptr = table.indices.astype(index), table.indptr.astype(index)
    return table


def _forms(*dtypes: type) -> list[_Form]:
    dense: list[_Form] = [partial(np.asarray, dtype=dtype) for dtype in dtypes]
    return dense + [partial(_csr, *types) for types in product((np.int32, np.int64), dtypes)]


def _job(model: BaseEstimator, form: _Form, rows: int, features: int, classes: int = 2) -> _Job:
    def fit_and_predict() -> None:
        random = np.random.default_rng(0)
        X = random.normal(size=(rows, features))
        signal = X[:, 0] + random.normal(size=rows) / 2
        y = signal if is_regressor(model) else signal.argsort().argsort() * classes // rows
        model.fit(table := form(X), y)
        for method, count in product(("predict", "decision_function", "predict_proba"), (1, rows)):
            if hasattr(model, method):
                getattr(model, method)(table[:count])

    return fit_and_predict


def _kernel_jobs() -> Iterator[_Job]:
    SVC, search = fastml.SVC, partial(fastml.SVCCV, Cs=[1, 2], gammas=[0.01, 0.02], cv=2)
    for form in _forms(np.float64):
        for rows, features, classes, tol in product((300, 2400), (8, 120), (2, 4), (1e-3, 1e-7)):
            yield _job(SVC(tol=tol, probability=True), form, rows, features, classes)
            yield _job(search(tol=tol), form, rows, features, classes)
        yield _job(search(Cs=[1], kernel="poly"), form, 4000, 8)
        yield _job(search(Cs=[1], tol=1e-7), form, 4000, 8)
        yield _job(SVC(), form, 4000, 8, classes=4)
        for kernel in "poly", "linear":  # predicted by knockout
            yield _job(SVC(kernel=kernel), form, 300, 8, classes=30)
        for classes, tol in product((2, 4), (1e-3, 1e-7)):  # narrow enough for boxes
            yield _job(SVC(gamma=30, tol=tol), form, 10_000, 3, classes)
        yield _job(SVC(C=1e7, max_iter=200_000), form, 300, 2)  # slow enough for Newton's method
        yield _job(fastml.NuSVR(), form, 600, 8)
        yield _job(fastml.NuSVC(), form, 300, 8)
        for features, classes in product((8, 120), (2, 4)):
            yield _job(SVC(kernel="linear", C=10), form, 600, features, classes)
        for rows in 3000, 70_000:  # by the primal problem, in one call or not
            yield _job(fastml.SVR(kernel="linear", C=10), form, rows, 8)
    yield _job(SVC(), lambda X: sp.csr_array(X > 1, dtype=float), 2400, 120)  # an index of bytes
    for model, classes in (SVC(), 2), (SVC(), 4), (search(), 2), (search(), 4):
        yield _job(model, np.rint, 2400, 90, classes)  # quantised rows
    yield _job(SVC(), np.rint, 2400, 2)  # repeated rows
    for tol in 1e-3, 1e-9:  # pairs of classes that share their rows
        yield _job(SVC(tol=tol), np.asarray, 3000, 120, classes=3)
    yield _job(SVC(kernel=fastml.gram), np.asarray, 1500, 8, classes=3)  # a cache in float64
    for form in _forms(np.float64, np.float32)[:2]:  # enough rows to predict in float32
        yield _job(SVC(gamma=3), form, 3000, 8)
    yield _job(SVC(gamma=0.1), np.asarray, 4000, 120)  # every row is needed
    yield _job(SVC(gamma=0.1, tol=1e-9, C=1e9), np.asarray, 4000, 120)
    yield _job(SVC(n_jobs=2), np.asarray, 32_000, 8)  # violations in blocks, and waiting helpers
    yield _working_sets
    yield _fast_sums
    yield _sparse_products
    yield _several_targets
    for form in _forms(np.float64, np.float32):
        yield _job(SVC(n_landmarks=20), form, 300, 8, classes=3)
        yield _job(fastml.SVR(n_landmarks=20), form, 300, 120)
    for dtype, rows in product((np.float64, np.float32), (300, 1200)):
        square = partial(_own_products, dtype)
        yield _job(SVC(kernel="precomputed"), square, rows, 8, classes=3)


def _working_sets() -> None:
    """Sets of neighbours: several where the rows are in boxes, and else one. Then one in halves."""
    X, budget = np.random.default_rng(0).uniform(size=(5000, 2)), Budget(-1, ThreadPool(1))
    exact = NamedOperator.of(Kernel("rbf", 1e4), X)
    for operator, rows in product(filter(None, (exact, exact.in_float32())), (500, len(X))):
        variables = Variables(
            np.zeros(rows), X[:rows, 0].copy(), -np.ones(rows), np.ones(rows), 0.0
        )
        active = ActiveSet(variables, KernelRows(operator, np.arange(rows), budget.pool), False)
        solver = WorkingSetSolver(budget)
        SideBySideSolver(solver, budget).solve(active, select_sets(active, 100, 2), 0.1)
        solver.usual_steps = 1e4
        solver.solve(active, np.arange(min(rows, 1000)), 0.1)


def _fast_sums() -> None:
    X, rows = np.random.default_rng(0).uniform(size=(20_000, 2)), np.arange(20_000)
    for kernel in Kernel("rbf", 1.0), Kernel("poly", 1.0, 2):
        exact = NamedOperator.of(kernel, X)
        for operator in filter(None, (exact, exact.in_float32())):
            operator.add_long_product(rows, rows, X[:, 0], np.zeros(len(X)), ThreadPool(1))


def _sparse_products() -> None:
    """Of rows with fewer entries than features, and with weights of every form."""
    sparse_forms = _forms(np.float64)[1:]
    for form, weights_form in product(sparse_forms, _forms(np.float64)):
        LinearScores(weights_form(np.eye(3)))(form(np.eye(1, 3)))


def _several_targets() -> None:
    X = np.random.default_rng(0).normal(size=(3000, 120))
    ridge, on_landmarks = fastml.KernelRidge(kernel="rbf"), fastml.KernelRidge(n_landmarks=20)
    for model in (
        fastml.SVR(),
        fastml.SVR(kernel=fastml.gram),
        fastml.KernelRidge(),
        on_landmarks,
        ridge,
    ):
        for form, targets in product(_forms(np.float64), (1, 2)):
            model.fit(form(X), X[:, :targets]).predict(form(X[:9]))
    with ThreadPool(1) as pool:
        shapley_values(function_of(ridge), X[:2], X[:2], np.arange(120), pool)


def _few_entries(form: Callable[[Array], Matrix], X: Array) -> Matrix:
    return form(X * (X > 2))


def _own_products(dtype: type, X: Array) -> Array:
    return fastml.gram(X).astype(dtype)


class _OwnStep:
    """An optimiser of the user's."""

    def step(self, params: Array, gradient: Array, learning_rate: float) -> Array:
        return params - learning_rate * gradient


def _linear_jobs() -> Iterator[_Job]:
    yield _job(fastml.LinearSVC(loss="hinge", C=100, max_iter=400), np.asarray, 900, 400)  # factors
    for form in _forms(np.float64)[1:]:  # so many features in use that their columns are read
        yield _job(
            fastml.LinearSVC("l1", C=100, max_iter=30), partial(_few_entries, form), 900, 900
        )
    for form in _forms(np.float64, np.float32):  # conjugate gradients for all classes at once
        joint = fastml.LinearSVC(multi_class="crammer_singer", C=100, penalize_intercept=False)
        yield _job(joint.set_params(max_iter=3), form, 300, 60, 12)
    SVC, SVR, Perceptron = fastml.LinearSVC, fastml.LinearSVR, fastml.Perceptron
    models: list[BaseEstimator] = [
        SVC(), SVC(loss="hinge"), SVC("l1"), SVC(multi_class="crammer_singer"),
        SVR(), SVR(penalize_intercept=False),
        Perceptron(), Perceptron(penalty="elasticnet"), Perceptron(average=True),
        Perceptron(selection="random_mistake"),
    ]  # fmt: skip
    optimizers: list[Any] = ["gd", "adam", _OwnStep()]
    for optimizer, size, standardize in product(optimizers, (None, 32), (False, True)):
        models.append(
            fastml.GDRegressor(optimizer=optimizer, batch_size=size, standardize=standardize)
        )
    shapes = (300, 8, 2), (300, 8, 3), (100, 1200, 2), (100, 1200, 3)
    for model, form, shape in product(models, _forms(np.float64, np.float32), shapes):
        yield _job(model.set_params(max_iter=20), form, *shape)
    svms = SVC(), SVC(loss="hinge"), SVC("l1"), SVR(), SVR(loss="squared_epsilon_insensitive")
    for model, form in product(svms, _forms(np.float64, np.float32)):  # too large for one call
        yield _job(model, form, 70_000, 8)
    for model, dtype in product(models, (np.float64, np.float32)):  # full enough to be made dense
        yield _job(model, partial(sp.csr_array, dtype=dtype), 1200, 100)
    for form in _forms(np.float64, np.float32)[:2]:  # so many dense rows are fetched ahead
        yield _job(Perceptron(max_iter=1, n_jobs=2), form, 180_000, 50)


def _write_and_read() -> None:
    fastml.dump_svmlight_file(np.eye(3), np.arange(3), io.BytesIO())
    for index, dtype in product((1, 2**32), (np.float32, np.float64)):
        fastml.load_svmlight_file(io.BytesIO(b"1 %d:1\n" % index), dtype=dtype)
