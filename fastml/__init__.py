"""Fast support vector machines and linear models with scikit-learn's interface."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from fastml._estimators.gd_regressor import GDRegressor
    from fastml._estimators.gram import gram
    from fastml._estimators.linear_svc import LinearSVC
    from fastml._estimators.linear_svr import LinearSVR
    from fastml._estimators.perceptron import Perceptron
    from fastml._estimators.svc import SVC
    from fastml._estimators.svr import SVR

__version__ = "0.1.0"
__all__ = ["SVC", "SVR", "GDRegressor", "LinearSVC", "LinearSVR", "Perceptron", "gram"]

# Loaded on first use, because importing Numba and scikit-learn takes a second or two.
_MODULES = {
    "SVC": "_estimators.svc",
    "SVR": "_estimators.svr",
    "GDRegressor": "_estimators.gd_regressor",
    "LinearSVC": "_estimators.linear_svc",
    "LinearSVR": "_estimators.linear_svr",
    "Perceptron": "_estimators.perceptron",
    "gram": "_estimators.gram",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'fastml' has no attribute {name!r}")
    globals()[name] = getattr(_import_module(f"fastml.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
