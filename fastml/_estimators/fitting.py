"""What every estimator's fit and pickle have in common."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._arrays import UserInput
from fastml._migrations import FORMAT, VERSION_KEY, State, upgraded
from fastml._runtime.outcome import Outcome
from fastml._validation.parameters import Rule, check_parameters

_COLUMNS = "n_features_in_", "feature_names_in_"
USUAL_CAUSES = "Unscaled data, a large C or a tiny tol make a fit hard; try StandardScaler."


@cache
def _defaults(kind: "type[Estimator]") -> dict[str, object]:
    """Those that meet their rules, which a subclass's need not."""
    parameters = inspect.signature(kind).parameters
    known = {name: parameters[name].default for name in kind._rules.keys() & parameters}
    return {name: value for name, value in known.items() if kind._rules[name].accepts(value)}


def seed_from(random_state: UserInput) -> int:
    draw = _first_draw if isinstance(random_state, int) else _first_draw.__wrapped__
    return draw(random_state)


@lru_cache  # starting a generator takes a fifth of a small fit
def _first_draw(random_state: UserInput) -> int:
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))


class Estimator(BaseEstimator):
    """Pickles name the public class and hold plain data, so that internals may change."""

    _rules: ClassVar[dict[str, Rule]]
    tol: UserInput
    max_iter: int
    max_time: float | None
    converged_: bool
    gap_: float

    @contextmanager
    def _fitting(self, *, afresh: bool = True) -> Iterator[None]:
        """Check the parameters, and undo whatever a failed or interrupted fit has assigned."""
        before, defaults = dict(vars(self)), _defaults(type(self))  # type: ignore[arg-type]
        # Checking them all would take a twentieth of a small fit.
        given = {
            n: rule for n, rule in self._rules.items() if before[n] is not defaults.get(n, rule)
        }
        check_parameters(type(self).__name__, given, before)
        try:
            for name in _COLUMNS:
                if afresh and name in before:
                    delattr(self, name)
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _take_columns_from(self, other: BaseEstimator) -> None:
        self.__dict__.update(
            {name: getattr(other, name) for name in _COLUMNS if hasattr(other, name)}
        )

    def _warn_of(self, outcomes: Iterable[Outcome], cause: str = USUAL_CAUSES) -> None:
        """One warning for each way in which problems fell short of `tol`."""
        for outcome in sorted(set(outcomes) - {Outcome.CONVERGED}, key=str):
            if outcome is Outcome.STALLED:
                what = "stalled at the limit of float64 precision"
            else:
                limit = outcome.name.lower()
                what = f"terminated early ({limit}={getattr(self, limit)})"
            warnings.warn(
                f"Solver {what}, with a gap of {self.gap_:.3g} against tol={self.tol}. "
                f"This is the best model so far. {cause}".strip(),
                ConvergenceWarning,
                stacklevel=3,
            )

    def onnx_parser(self) -> Callable[..., object]:
        """For skl2onnx, which looks for this method and the next two."""
        from fastml._export.pipelines import declare_outputs

        return partial(declare_outputs, self)

    def onnx_shape_calculator(self) -> Callable[..., object]:
        """For skl2onnx."""
        from fastml._export.pipelines import keep_shapes

        return keep_shapes

    def onnx_converter(self) -> Callable[..., object]:
        """For skl2onnx."""
        from fastml._export.pipelines import add_nodes

        return add_nodes

    def __getstate__(self) -> State:
        return {**vars(self), VERSION_KEY: FORMAT}

    def __setstate__(self, state: State) -> None:
        self.__dict__.update(upgraded(type(self), state))
        del self.__dict__[VERSION_KEY]
