"""The sets that the benchmarks race on. data/README.md says where the real ones are published."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import minmax_scale, scale

from bench.synthetic import curved

Data = tuple[Any, np.ndarray]


def _table(path: Path, target: str) -> Data:
    frame = pd.read_csv(path)
    return np.ascontiguousarray(scale(frame.drop(columns=target))), frame[target].to_numpy()


def _classes(target: str) -> Callable[[Path], Data]:
    def read(path: Path) -> Data:
        X, y = _table(path, target)
        return X, np.unique(y, return_inverse=True)[1]

    return read


def _houses(path: Path) -> Data:
    X, y = _table(path, "median_house_value")
    return X, scale(y)


def _flights(path: Path) -> Data:
    """Whether a flight arrives over 15 minutes late."""
    frame = pd.read_csv(path).query("arr_delay.notna()")
    columns = ["month", "hour", "dep_delay", "distance", "air_time", "carrier", "origin"]
    X = pd.get_dummies(frame[columns])
    return np.ascontiguousarray(scale(X)), np.where(frame["arr_delay"] > 15, 1, -1)


def _flights_2001(path: Path) -> Data:
    """Whether a flight arrives over 15 minutes late, from what is known when it is booked."""
    frame = pd.read_parquet(path)
    date = frame["date"].dt
    times = date.day_of_year, date.day_of_week, 60 * date.hour + date.minute
    flights = [frame[end].map(frame[end].value_counts()) for end in ("origin", "destination")]
    sizes = np.log(np.column_stack([frame["distance"], *flights]).astype(float))
    return scale(np.column_stack([*times, sizes])), (frame["delay"] > 15).to_numpy()


def _forest(path: Path) -> Data:
    frame = pd.read_parquet(path)
    X = minmax_scale(frame.drop(columns="lodgepole").to_numpy(float))
    return np.ascontiguousarray(X), frame["lodgepole"].to_numpy()


def _sparse(path: Path) -> Data:
    X, y = datasets.load_svmlight_file(path)
    return type(X)((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape), y


def _dense(path: Path) -> Data:
    X, y = _sparse(path)
    return X.toarray(), y


def _news(path: Path) -> Data:
    """TF-IDF rows, and the first ten groups against the others."""
    counts, groups = _sparse(path)
    return TfidfTransformer().fit_transform(counts), np.where(groups <= 10, -1, 1)


def curve_signs(rows: int, features: int) -> Data:
    X, y = curved(rows, features)
    return X, np.sign(y)


def _bundled(load: Callable[..., Data]) -> Callable[[], Data]:
    return lambda: (scale(load().data), load().target)


REAL = {
    "magic": ("magic04.csv.gz", _classes("class")),
    "letter": ("letter.csv.gz", _classes("lettr")),
    "usps": ("usps.csv.gz", _classes("digit")),
    "california": ("california_housing.csv.gz", _houses),
    "flights": ("flights.csv.gz", _flights),
    "flights 2001": ("flights_2001.parquet", _flights_2001),
    "covtype": ("covtype.parquet", _forest),
    "cod-rna": ("cod-rna_std.libsvm.gz", _dense),
    "a9a": ("a9a.libsvm.gz", _sparse),
    "w8a": ("w8a.libsvm.gz", _sparse),
    "news": ("news20_counts.libsvm.gz", _news),
}
ANYWHERE: dict[str, Callable[[], Data]] = {
    "iris": _bundled(datasets.load_iris),
    "digits": _bundled(datasets.load_digits),
    "curve (synthetic)": lambda: curve_signs(20_000, 10),
    "surface (synthetic)": lambda: curved(10_000, 10),
    "tall (synthetic)": lambda: curve_signs(500_000, 50),
}


@cache
def load(name: str, folder: Path | None) -> Data | None:
    """None for a real set that is not in the folder."""
    if name in ANYWHERE:
        return ANYWHERE[name]()
    file, read = REAL[name]
    return read(folder / file) if folder and (folder / file).exists() else None
