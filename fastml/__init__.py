"""Fast support vector machines and linear models with scikit-learn's interface."""

import typing as _typing
from importlib import import_module as _import_module

# These must be in place before anything else is imported.
from fastml._jit import forks as _forks  # noqa: F401
from fastml._runtime import late_imports as _late_imports  # noqa: F401

__version__ = "0.1.0"

# Loaded on first use, because importing Numba and scikit-learn takes a second or two.
_MODULES = {
    "SVC": "_estimators.svc",
    "NuSVC": "_estimators.svc",
    "SVR": "_estimators.svr",
    "NuSVR": "_estimators.svr",
    "OneClassSVM": "_estimators.one_class",
    "KernelRidge": "_estimators.kernel_ridge",
    "SVCCV": "_estimators.search",
    "SVRCV": "_estimators.search",
    "GDRegressor": "_estimators.gd_regressor",
    "LinearSVC": "_estimators.linear_svc",
    "LinearSVR": "_estimators.linear_svr",
    "Perceptron": "_estimators.perceptron",
    "gram": "_estimators.gram",
    "l1_min_c": "_estimators.l1_min_c",
    "load_svmlight_file": "_io.svmlight",
    "load_svmlight_files": "_io.svmlight",
    "iter_svmlight_file": "_io.svmlight",
    "dump_svmlight_file": "_io.svmlight_writer",
    "save": "_model_files.files",
    "load": "_model_files.files",
    "explain": "_explain",
    "to_onnx": "_export.public",
    "TableModel": "_tables.model",
    "open_table": "_tables.reading",
}

# Type checkers, editors and freezers such as PyInstaller follow only real import statements.
if _typing.TYPE_CHECKING:
    from fastml._estimators.gd_regressor import GDRegressor as GDRegressor
    from fastml._estimators.gram import gram as gram
    from fastml._estimators.kernel_ridge import KernelRidge as KernelRidge
    from fastml._estimators.l1_min_c import l1_min_c as l1_min_c
    from fastml._estimators.linear_svc import LinearSVC as LinearSVC
    from fastml._estimators.linear_svr import LinearSVR as LinearSVR
    from fastml._estimators.one_class import OneClassSVM as OneClassSVM
    from fastml._estimators.perceptron import Perceptron as Perceptron
    from fastml._estimators.search import SVCCV as SVCCV
    from fastml._estimators.search import SVRCV as SVRCV
    from fastml._estimators.svc import SVC as SVC
    from fastml._estimators.svc import NuSVC as NuSVC
    from fastml._estimators.svr import SVR as SVR
    from fastml._estimators.svr import NuSVR as NuSVR
    from fastml._explain import explain as explain
    from fastml._export.public import to_onnx as to_onnx
    from fastml._io.svmlight import iter_svmlight_file as iter_svmlight_file
    from fastml._io.svmlight import load_svmlight_file as load_svmlight_file
    from fastml._io.svmlight import load_svmlight_files as load_svmlight_files
    from fastml._io.svmlight_writer import dump_svmlight_file as dump_svmlight_file
    from fastml._model_files.files import load as load
    from fastml._model_files.files import save as save
    from fastml._tables.model import TableModel as TableModel
    from fastml._tables.reading import open_table as open_table
else:
    __all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name == "plot":
        return _import_module("fastml.plot")
    if name not in _MODULES:
        raise AttributeError(f"module 'fastml' has no attribute {name!r}")
    globals()[name] = getattr(_import_module(f"fastml.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
