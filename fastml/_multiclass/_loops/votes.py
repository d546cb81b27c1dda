"""Max-wins voting among the pairs of classes, and the loop of its float32 screen."""

from fastml._arrays import Array
from fastml._jit.decorators import native

_ROWS_AT_ONCE = 128  # their decisions stay in the cache, whichever axis is contiguous


@native
def count_votes(decisions: Array, with_confidence: bool, scores: Array) -> None:
    """From pairs x rows into zeroed classes x rows. A positive decision is for the first class.

    With confidence this is scikit-learn's "ovr" score: the summed decisions, squeezed into
    (-1/3, 1/3), break ties, and a decision of exactly zero is for the first class too.
    """
    classes, rows = scores.shape
    for top in range(0, rows, _ROWS_AT_ONCE):
        end = min(top + _ROWS_AT_ONCE, rows)
        for counts_votes in range(1 - with_confidence, 2):
            pair = 0
            for i in range(classes):
                first = scores[i][top:end]
                for j in range(i + 1, classes):
                    second, own = scores[j][top:end], decisions[pair][top:end]
                    for row in range(len(own)):
                        wins = (own[row] > 0) | (with_confidence & (own[row] == 0))
                        first[row] += wins if counts_votes else own[row]
                        second[row] += 1 - wins if counts_votes else -own[row]
                    pair += 1
                for row in range(0 if counts_votes else len(first)):
                    first[row] /= 3 * (abs(first[row]) + 1)


@native
def move_rows(X: Array, centre: Array, out: Array) -> None:
    """out = X - centre, which may round to infinity."""
    for row in range(len(X)):
        for feature in range(X.shape[1]):
            out[row, feature] = X[row, feature] - centre[feature]
