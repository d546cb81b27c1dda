import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml import plot
from tests.support import blobs, wave


@pytest.fixture
def ax():
    return Figure().subplots()


def test_boundary_rings_the_support_vectors_and_draws_the_margins(ax):
    X, y = blobs(60, features=2)
    model = fastml.SVC(kernel="linear").fit(X, y)
    assert plot.boundary(model, X, y, ax=ax) is ax
    lines = [each for each in ax.collections if getattr(each, "filled", None) is False]
    for level, line in zip((-1, 0, 1), lines, strict=True):
        assert_allclose(model.decision_function(line.get_paths()[0].vertices), level, atol=1e-9)
    assert_array_equal(ax.collections[4].get_offsets(), model.support_vectors_)


def test_curve_draws_the_model_and_its_tube(ax):
    X, y = wave(50, 1)
    model = fastml.SVR(epsilon=0.3).fit(X, y)
    grid, values = plot.curve(model, X, y, ax=ax).lines[0].get_data()
    assert_allclose(values, model.predict(grid[:, None]))
    assert ax.collections[1].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        values.max() + 0.3
    )


def test_cost_and_search_show_the_models_own_figures(ax):
    X, y = blobs()
    descent = fastml.GDRegressor().fit(X, y)
    assert_array_equal(plot.cost(descent, ax=ax).lines[0].get_ydata(), descent.cost_history_)
    search = fastml.SVCCV(Cs=[1, 10], gammas=[0.1, 3], cv=2).fit(X, y)
    table = plot.search(search, ax=ax).images[0].get_array()
    assert_array_equal(table.ravel(), search.cv_results_["mean_test_score"])


def test_relative_error_counts_every_row(ax):
    plot.relative_error([100, 100, 100, 100], [101, 96, 120, 9e9], ax=ax)
    assert ax.get_legend().get_texts()[0].get_text() == "50.0% within 5%"
    assert sum(bar.get_height() for bar in ax.containers[0]) == 4


def test_names_stay_text_and_have_their_glyphs(ax, tmp_path):
    X = pd.DataFrame(np.eye(2), columns=["总里程", r"$\frac$"])
    with warnings.catch_warnings(record=True, action="always") as caught:
        plot.data(X, ["普通", "_x"], ax=ax).figure.savefig(tmp_path / "picture.png")
    if any("No installed font" in str(warning.message) for warning in caught):
        pytest.skip("no Chinese font is installed")
    assert not [str(warning.message) for warning in caught if warning.category is UserWarning]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_x", "普通"]


def test_the_wrong_number_of_features_is_named(ax):
    X, y = blobs()
    with pytest.raises(ValueError, match=r"needs 2 feature.*has 4"):
        plot.boundary(fastml.SVC().fit(X, y), X, y, ax=ax)
