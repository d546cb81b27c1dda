"""What every estimator's fit and pickle have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from sklearn.base import BaseEstimator

from fastml._estimators.parameters import Rule, check_parameters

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

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fastml_format": _PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop("_fastml_format") > _PICKLE_FORMAT:
            raise ValueError("This model was pickled by a newer fastml. Upgrade to load it.")
        self.__dict__.update(state)
