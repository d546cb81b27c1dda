"""Trains fastml and scikit-learn side by side. Run it with `make demo`."""

import timeit
from functools import partial
from typing import Any

import numpy as np
from sklearn import datasets, svm
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import fastml
from bench.synthetic import curved


def race(title: str, name: str, X: Any, y: Any, **options: float) -> None:
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    getattr(fastml, name)(**options).fit(X, y)  # compiles, the first time ever
    seconds, scores = [], []
    for library in (fastml, svm):
        model = getattr(library, name)(**options)
        repeats = 5 if len(y) < 5000 else 1  # short fits are noisy, so take the best
        seconds.append(min(timeit.repeat(partial(model.fit, X, y), number=1, repeat=repeats)))
        scores.append(model.score(X_test, y_test))
    print(
        f"{title:28}{name} {len(y):7,}  {'accuracy' if name == 'SVC' else 'R2':9}"
        f"{scores[0]:.4f} {seconds[0]:7.3f} s    {scores[1]:.4f} {seconds[1]:7.3f} s"
        f"{seconds[1] / seconds[0]:8.1f}x",
        flush=True,
    )


def main() -> None:
    print("The first run compiles fastml's loops as it goes; that is not in the times.\n")
    print(f"{'data':34}{'rows':>5}  {'test':9}{'fastml':20}{'scikit-learn':17}speed-up")
    X, y = datasets.load_breast_cancer(return_X_y=True)
    race("breast cancer (real)", "SVC", scale(X), y)
    race("handwritten digits (real)", "SVC", *datasets.load_digits(return_X_y=True), C=10)
    X, y = datasets.load_diabetes(return_X_y=True)
    race("diabetes (real)", "SVR", X, scale(y))
    X, y = curved(30_000, 10)
    race("curved boundary (synthetic)", "SVC", X, np.sign(y))
    race("curved surface (synthetic)", "SVR", X[:20_000], y[:20_000])


if __name__ == "__main__":
    main()
