"""Max-wins voting among the pairs of classes, and the loops of its float32 screen."""

from fastml._arrays import Array
from fastml._jit.decorators import native
from fastml._kernels._loops.pair_sums import pair_of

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
def find_clear_winners(decisions: Array, bounds: Array, classes: int, winners: Array) -> int:
    """For rows x pairs, the class that leads every other by more than that pair's bound.

    A row without one gets -1. Returns the number of those.
    """
    unclear, sign = 0, -1 if classes == 2 else 1  # for two classes, a model's sign is turned round
    for row in range(len(winners)):
        own, is_clear = 0, True
        for other in range(1, classes):  # only the last class standing can have beaten all
            own = own if sign * decisions[row, pair_of(own, other - 1, classes)] > 0 else other
        for slot in range(classes - 1):
            pair = pair_of(own, slot, classes)
            is_clear &= decisions[row, pair] * (-sign if slot < own else sign) > bounds[pair]
        winners[row] = own if is_clear else -1
        unclear += not is_clear
    return unclear


@native
def move_rows(X: Array, centre: Array, out: Array) -> None:
    """out = X - centre, which may round to infinity."""
    for row in range(len(X)):
        for feature in range(X.shape[1]):
            out[row, feature] = X[row, feature] - centre[feature]
