"""What a table's fit chooses by itself, what it advises, and what its quotes are fit for."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import fastml
from fastml import TableModel
from fastml._runtime.threads import ThreadPool
from fastml._search.climb import Climb
from fastml._search.tuner import Job, Score, Tuner
from tests.support import DEALS, JOBS, fails, real_data, succeeds

RNG = np.random.default_rng(0)
NOISE = pd.DataFrame(RNG.normal(size=(400, 8)), columns=list("abcdefgh"))
DAYS = pd.date_range("2020-01-01", periods=400)
PLAIN = {"params": {"kernel": "rbf"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_without_model_flags_the_settings_are_chosen_and_shown():
    words = "fit", DEALS, "--target", "price", "--columns-of", JOBS
    chosen, plain = (succeeds(*words, *flags, "--json") for flags in ([], ["--model", "svr"]))
    assert chosen["test"]["mae"] < plain["test"]["mae"] / 2
    assert f"kernel={chosen['chosen']['best']['kernel']}" in succeeds(*words, "--test-size", 0.2)


@pytest.mark.parametrize("given", [{"C": 1.0}, {"kernel": "rbf"}, {"gamma": 0.3}, {"epsilon": 0.2}])
def test_a_given_model_flag_leaves_the_others_at_their_defaults(given):
    model = TableModel("a", params=given).fit(NOISE)
    assert model.estimator_.get_params() == fastml.SVR(**given).get_params()


def test_other_flags_do_not_stop_the_choice():
    table = NOISE[:100].assign(y=np.exp(NOISE["a"]))
    chosen = TableModel("y", log_target=False, params={"n_jobs": 1}).fit(table).report_["chosen"]
    assert chosen == TableModel("y", log_target=False).fit(table).report_["chosen"]
    assert not any(trial["log_target"] for trial in chosen["trials"])


def test_the_choice_does_not_undo_class_weights():
    table = NOISE.assign(y=np.where(NOISE["a"] + RNG.normal(size=400) > 1.8, "rare", "usual"))
    model = TableModel("y", params={"class_weight": "balanced"}, test_size=0.4).fit(table)
    assert model.report_["classes"][0]["recall"] > 0.5


def test_columns_that_matter_get_larger_scales():
    report = TableModel("y").fit(NOISE.assign(y=np.sin(2 * NOISE["c"]))).report_
    scales = report["chosen"]["column_scales"]
    assert scales.pop("c") > 3 * max(scales.values())
    assert report["test"]["r2"] > 0.99


def test_tuning_by_time_follows_a_rule_that_has_changed():
    table = NOISE[["a", "b"]].assign(day=DAYS, y=NOISE["a"] * np.linspace(-1, 3, 400))
    options = {"model": "linearsvr", "split_by_time": "day"}
    tuned, plain = (TableModel("y", **options, tune=t).fit(table).report_ for t in (True, False))
    assert tuned["tuning"]["best"]["recency"] >= 4
    assert tuned["test"]["mae"] < 0.7 * plain["test"]["mae"]


def test_among_settings_that_are_as_good_the_middle_is_taken():
    errors = {1.0: 101, 3.0: 101, 9.0: 100}
    tuner = Tuner(1, lambda _: None)

    def score():
        newest = len(tuner.settings) - 1
        scores = [Score(newest, 0, -errors.get(tuner.settings[newest]["C"], 200), 0, 0)]
        tuner.run([Job([newest], lambda _: scores)], 1, ThreadPool(1))

    climb = Climb(tuner, score)
    climb.climb({"C": 3.0}, 0.002)
    climb.error({"C": 1.0})
    assert (climb.best[0], climb.steadiest()[0]) == ({"C": 9.0}, {"C": 3.0})


def test_a_model_that_is_no_better_than_its_baseline_says_so_first():
    NOISE.assign(y=NOISE["b"], label=RNG.uniform(size=400) < 0.2).to_csv("t.csv", index=False)
    for target in "a", "label":
        text = succeeds("fit", "t.csv", "--target", target, "-C", 1, "--report", "page.html")
        assert text.startswith("Warning\n  The model is no better than always the")
        assert text.splitlines()[-1].startswith("  Add --tune")
    with open("page.html", encoding="utf-8") as page:
        titles = [part.partition("<")[0] for part in page.read().split("<h2>")[1:]]
    assert (titles[0], titles[-1]) == ("Warning", "Next step")
    assert succeeds("fit", "t.csv", "--target", "y", "-C", 1).startswith("Columns")


@pytest.mark.parametrize(
    ("added", "options", "advice"),
    [
        ({}, {}, "--tune"),
        ({"sold on": DAYS}, {}, "--split-by-time 'sold on'"),
        ({"quoted": DAYS.where(np.arange(400) % 4 > 0), "sent": DAYS[::-1]}, {}, "by-time sent"),
        ({"day": DAYS, "y": RNG.normal(size=400)}, {"tune": True, "max_time": 1e-9}, "Add columns"),
        ({"day": DAYS}, {"split_by_time": "day"}, "--tune"),
        ({"day": DAYS, "zipcode": 98000 + np.arange(400) % 9}, {}, "--categorical zipcode"),
        ({"zipcode": 98000 + np.arange(400) % 9}, {"categorical": ["zipcode"]}, "--tune"),
        ({"$(x) code": np.arange(400) % 9}, {}, "--categorical '$(x) code'"),
        ({"rooms": np.arange(400) % 9}, {"tune": True, "max_time": 1e-9}, "--interval"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_next_step(added, options, advice):
    table = NOISE[["a", "b"]].assign(**{"y": NOISE["a"] + NOISE["b"], **added})
    assert advice in TableModel("y", **PLAIN, **options).fit(table).report_["next_step"]


def test_paperwork_numbers_are_left_out_unless_they_are_asked_for():
    papers = [f"FPQ-{row // 3}" for row in range(400)]
    names = "PQ #", "Invoice No.", "order_id", "customer no", "town"
    table = NOISE.assign(**dict.fromkeys(names, papers))
    notes = TableModel("a", **PLAIN).fit(table).report_["columns"]
    assert ["paperwork" in notes[name] for name in names] == [True, True, True, False, False]
    notes = TableModel("a", **PLAIN, categorical=["PQ #"]).fit(table).report_["columns"]
    assert "categories" in notes["PQ #"]


def test_only_dates_before_training_or_far_after_it_are_flagged():
    model = TableModel("a", **PLAIN).fit(NOISE[["a"]].assign(day=DAYS))
    days = pd.DataFrame({"day": pd.to_datetime(["2019-01-01", "2023-05-05", "2091-05-05"])})
    assert list(model.predict_table(days)["prediction_flags"] != "") == [True, False, True]


@pytest.mark.parametrize(("decimals", "shape"), [(0, "0"), (2, "0.00"), (15, "General")])
def test_the_workbook_is_ready_to_send(decimals, shape):
    table = NOISE[["a", "b"]].assign(y=(500 + 40 * NOISE["a"]).round(decimals))
    table.to_csv("t.csv", index=False)
    succeeds("fit", "t.csv", "--target", "y", "-C", 1, "--interval", 0.9, "-o", "m")
    succeeds("predict", "m", "t.csv", "-o", "quotes.xlsx")
    sheet = openpyxl.load_workbook("quotes.xlsx").active
    assert sheet.freeze_panes == "A2"
    assert [cell.number_format for cell in sheet[2][3:6]] == [shape] * 3
    assert sheet["D2"].value == pytest.approx(fastml.load("m").predict(table)[0], rel=1e-12)


@pytest.mark.parametrize("marks", [(0, 1), (1, -1), ("ok", "fraud")], ids=str)
def test_outliers_get_a_score_and_known_ones_test_it(marks):
    is_odd = np.arange(400) % 20 == 0
    table = NOISE.mul(1 + 1.5 * is_odd, axis=0).assign(known=np.array(marks)[1 * is_odd])
    table.to_csv("t.csv", index=False)
    table.drop(columns="known").to_csv("bare.csv", index=False)
    fit = "fit", "t.csv", "--model", "oneclasssvm", "--target", "known", "-o", "m"
    text = succeeds(*fit)
    assert f"rows where known is {marks[1]}" in text
    assert "--nu 0.5 flags up to 50%" in text
    assert "lowest scores" in text.splitlines()[-1]

    said = succeeds("predict", "m", "bare.csv", "-o", "out.csv")
    out = pd.read_csv("out.csv")
    assert f"outliers, {np.mean(out['prediction'] < 0):.1%} of the rows" in said
    assert list(out["prediction"]) == list(np.where(out["prediction_score"] < 0, -1, 1))
    scores = succeeds("evaluate", "m", "t.csv", "--json")["test"]
    assert scores["auc"] == pytest.approx(roc_auc_score(is_odd, -out["prediction_score"]))
    assert scores["recall"] == np.mean(out["prediction"][is_odd] < 0)
    assert "auc" not in succeeds("evaluate", "m", "bare.csv", "--json")["test"]

    unlabelled = TableModel(model="oneclasssvm").fit("bare.csv").predict_table("bare.csv")
    assert_allclose(unlabelled["prediction_score"], out["prediction_score"])
    assert "nothing to tune" in fails(*fit, "--tune")
    assert "must have two values" in fails(*fit, "--target", "a")


def test_real_freight_quotes_are_good_by_default():
    from bench.freight import COLUMNS

    report = TableModel("线路价格", features=COLUMNS).fit(real_data("freight_deals.csv.gz")).report_
    assert report["test"]["mae"] < 1.25 * 55
