"""Class labels and class weights."""

from collections.abc import Mapping

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from fastml._arrays import Array, UserInput, thinned
from fastml._validation.parameters import DICT, NON_NEGATIVE, NONE, one_of

ClassWeight = Mapping[UserInput, float] | str | None
CLASS_WEIGHT = DICT.otherwise(one_of("balanced")).otherwise(NONE)
_FEW_CLASSES = 16  # a pass for each beats one sort
_SAMPLE = 1024  # labels; a class that it misses only costs the sort


def encode_labels(y: Array, *, compact: bool = False) -> tuple[Array, Array]:
    """The sorted classes, and each row's place among them: if `compact`, in a byte if it fits."""
    classes, labels = _encoded(y)
    return classes, labels.astype(
        np.int8 if compact and len(classes) < 128 else np.intp, copy=False
    )


def _encoded(y: Array) -> tuple[Array, Array]:
    if y.dtype.kind not in "biuf":
        check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    # Comparing with the classes of a sample is much quicker than sorting millions of labels.
    classes = np.unique(sample := thinned(y, _SAMPLE))
    labels = classes.searchsorted(y) if len(sample) == len(y) else _places_among(classes, y)
    if labels is None:
        classes, labels = np.unique(y, return_inverse=True)
    if y.dtype.kind == "f" and (classes != np.floor(classes)).any():
        check_classification_targets(y)  # raises, in scikit-learn's words
    return classes, labels


def _places_among(classes: Array, y: Array) -> Array | None:
    """If they are few, and y has no other."""
    labels, found = np.zeros(len(y), np.int8), 0
    for place, name in enumerate(classes if len(classes) <= _FEW_CLASSES else ()):
        found += int(np.count_nonzero(members := y == name))
        labels += members.view(np.int8) * place
    return labels if found == len(y) else None


def label_totals(columns: list[Array], weights: Array) -> Array:
    """For each column of an indicator matrix, the weight of its zeros and of its ones."""
    for label, column in enumerate(columns):
        if len(odd := np.flatnonzero((column != 0) & (column != 1))):
            raise ValueError(
                f"A y with several columns marks labels by 0 and 1, but row {odd[0]} of column "
                f"{label} has {column.tolist()[odd[0]]!r}. For a class in each column, use "
                "MultiOutputClassifier."
            )
    return np.array([np.bincount(column == 1, weights, 2) for column in columns])


def require_two_classes(count: int | np.integer) -> None:
    if count < 2:
        raise ValueError(
            f"The number of classes has to be greater than one; got {count} class "
            "with a weight above zero."
        )


def class_weights(choice: ClassWeight, classes: Array, totals: Array, y: Array) -> Array:
    """One weight per class, given their total sample weights. `y` may hold further labels."""
    if isinstance(choice, str):
        return totals.sum() / (len(classes) * totals)
    given, names = choice or {}, classes.tolist()
    for name, weight in given.items():
        if not NON_NEGATIVE.accepts(weight):
            raise ValueError(
                f"class_weight[{name!r}] must be a finite number >= 0; got {weight!r}."
            )
    # A class may be missing from one fold, but a stray key beside a missing one is a slip.
    unweighted, stray = [name for name in names if name not in given], given.keys() - set(names)
    if unweighted and stray and (stray := stray - set(np.unique(y).tolist())):
        raise ValueError(
            f"The classes, {unweighted}, are not in class_weight, which instead has "
            f"{sorted(stray, key=repr)}."
        )
    weights = np.array([given.get(name, 1.0) for name in names], np.float64)
    if not np.count_nonzero(weights):
        raise ValueError("Every class_weight is zero; at least one must be positive.")
    return weights


def weighted_classes(
    choice: ClassWeight, y: Array, rows: Array, weights: Array
) -> tuple[Array, Array, Array, Array]:
    """The classes that have weight and those weights; and for `rows`, their labels and costs.

    A label is a place among those classes, or -1. A cost is the sample weight times the class's.
    """
    classes, labels = encode_labels(y[rows])
    if choice is None:
        require_two_classes(len(classes))
        return classes, np.ones(len(classes)), labels, weights
    by_class = class_weights(choice, classes, np.bincount(labels, weights), y)
    kept = by_class > 0
    require_two_classes(np.count_nonzero(kept))
    places = np.where(kept, kept.cumsum() - 1, -1)
    return classes[kept], by_class[kept], places[labels], weights * by_class[labels]
