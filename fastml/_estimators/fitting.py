"""What every estimator's fit and pickle have in common."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from fastml._estimators.parameters import Rule, check_parameters
from fastml._outcome import Outcome

_PICKLE_FORMAT = 1


class Estimator(BaseEstimator):
    """Pickles name the public class and hold plain data, so that internals may change."""

    _rules: ClassVar[dict[str, Rule]]

    @contextmanager
    def _fitting(self, *, afresh: bool = True) -> Iterator[None]:
        """Check the parameters, and undo whatever a failed or interrupted fit has assigned."""
        check_parameters(type(self).__name__, self._rules, vars(self))
        before = dict(vars(self))
        try:
            for name in ("n_features_in_", "feature_names_in_"):
                if afresh and name in before:
                    delattr(self, name)
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _warn_unless_converged(self, results: Sequence[Any], max_iter: int, tol: float) -> None:
        """Each result has an `outcome` and a `gap`."""
        for outcome, cause in (
            (Outcome.MAX_ITER, f"Solver terminated early (max_iter={max_iter})"),
            (Outcome.STALLED, "Solver stalled at the limit of float64 precision"),
        ):
            if gaps := [result.gap for result in results if result.outcome is outcome]:
                warnings.warn(
                    f"{cause}, with a gap of {max(gaps):.3g} against tol={tol:g}. Unscaled data, "
                    "a large C or a tiny tol make a fit hard; try StandardScaler.",
                    ConvergenceWarning,
                    stacklevel=3,
                )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fastml_format": _PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop("_fastml_format") > _PICKLE_FORMAT:
            raise ValueError("This model was pickled by a newer fastml. Upgrade to load it.")
        self.__dict__.update(state)
