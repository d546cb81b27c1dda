import time

import numpy as np
import pandas as pd
import pytest
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import train_test_split

from fastml import TableModel
from fastml._tables.splits import Splitter
from tests.support import DEALS, JOBS, real_data

FULL = pd.read_csv(DEALS, parse_dates=["departure"])
TABLE = FULL.drop(columns="cost")


def by_hand(train, test):
    """The documented preparation, with pandas and scikit-learn."""

    def measures(table):
        when = table["departure"]
        trend = (
            when.clip(train["departure"].min(), train["departure"].max()) - when.min().normalize()
        )
        trend = (trend + (when.min().normalize() - pd.Timestamp("2025"))).dt.total_seconds()
        return table[["distance km", "load t"]].assign(
            trend=trend, hour=when.dt.hour, day=when.dt.day_of_week
        )

    def features(table):
        scaled = (measures(table) - measures(train).mean()) / measures(train).std(ddof=0)
        return np.c_[
            scaled.fillna(0), table["load t"].isna(), pd.get_dummies(table[["truck", "service"]])
        ].astype(float)

    y = np.log(train["price"])
    model = svm.SVR(C=3, tol=1e-8).fit(features(train), (y - y.mean()) / y.std(ddof=0))
    return np.exp(model.predict(features(test)) * y.std(ddof=0) + y.mean())


def test_report_and_refit_match_a_pipeline_built_by_hand():
    before = TABLE.copy()
    model = TableModel("price", params={"C": 3, "tol": 1e-8}, log_target=True, seed=5).fit(TABLE)
    train, test = train_test_split(TABLE, test_size=0.2, random_state=5)
    expected, figures = by_hand(train, test), model.report_["test"]
    assert figures["mae"] == pytest.approx(mean_absolute_error(test["price"], expected), 1e-4)
    assert figures["r2"] == pytest.approx(r2_score(test["price"], expected), 1e-4)
    assert figures["within_5_percent"] == np.mean(abs(expected / test["price"] - 1) <= 0.05)
    assert model.report_["baseline"]["mae"] == pytest.approx(
        (test["price"] - train["price"].median()).abs().mean()
    )
    assert_allclose(model.predict(TABLE.iloc[:, ::-1]), by_hand(TABLE, TABLE), rtol=1e-4)
    pd.testing.assert_frame_equal(TABLE, before)


def test_what_becomes_of_each_column():
    table = FULL.assign(
        same=1, blank=None, note=[f"n{row}" for row in range(1200)], code=FULL.index % 4
    )
    table["price"] = table["price"].astype(object).mask(table.index % 5 < 2, "see invoice")
    jobs = pd.read_csv(JOBS).assign(cost="N", code=1, same=1)
    with pytest.warns(UserWarning, match="'cost' all but equals the target"):
        TableModel("price").fit(table)
    report = (
        TableModel("price", categorical=["code"], drop=["TRUCK"])
        .fit(table, columns_of=jobs)
        .report_
    )
    assert (report["model"], report["rows"]["without_target"]) == ("SVR", 480)
    assert report["columns"] == {
        "job id": "left out: an identifier",
        "departure": "date: trend, hour, weekday",
        "distance km": "number, standardised",
        "truck": "left out, as asked",
        "load t": f"number, standardised; {FULL['load t'][FULL.index % 5 > 1].isna().sum()} "
        "missing, imputed and flagged",
        "service": "2 categories, one-hot",
        "cost": "left out: not filled in The table",
        "price": "the target",
        "same": "left out: constant",
        "blank": "left out: empty",
        "note": "left out: an identifier",
        "code": "4 categories, one-hot",
    }


def test_repeated_rows_are_counted_and_scored_apart():
    table = TABLE.drop(columns="job id").iloc[np.arange(600) % 400].reset_index(drop=True)
    report = TableModel("price").fit(table).report_
    train, test = train_test_split(np.arange(600) % 400, test_size=0.2, random_state=0)
    assert report["rows"]["test_also_in_training"] == np.isin(test, train).sum()
    assert report["new_rows"]["rows"] == 120 - np.isin(test, train).sum()


def test_no_split_lets_a_group_or_the_future_into_training():
    keys, rows = np.random.default_rng(0).integers(40, size=500), np.arange(500)
    for splitter in Splitter(0, times=keys), Splitter(0, groups=keys):
        for train, test in [splitter.split(rows, 0.2), *splitter.folds(rows)]:
            assert len(test)
            assert not set(keys[train]) & set(keys[test])
            assert splitter.times is None or keys[train].max() < keys[test].min()


def test_test_rows_have_no_say_in_tuning():
    table = TABLE.iloc[::4].reset_index(drop=True)
    spoiled = table.assign(price=table["price"].mask(table.index >= 240, 7))
    tuned, other = (
        TableModel("price", tune=True, split_by_time="departure").fit(t).report_
        for t in (table, spoiled)
    )
    assert tuned["tuning"] == other["tuning"]
    assert (
        tuned["test"]["mae"]
        < TableModel("price", "svr", split_by_time="departure").fit(table).report_["test"]["mae"]
        / 2
    )
    fixed = TableModel("price", params={"kernel": "rbf"}, tune=True, max_time=1e-9).fit(table)
    assert fixed.estimator_.kernel == "rbf"
    assert fixed.report_["tuning"]["reached_max_time"]


@pytest.mark.parametrize("shift", [0, -2000])
def test_intervals_cover_rows_that_the_model_never_saw(shift):
    train, test = train_test_split(
        TABLE.assign(price=TABLE["price"] + shift), test_size=0.4, random_state=1
    )
    model = TableModel("price", interval=0.8, test_size=0, params={"C": 10}).fit(train)
    assert model.report_["rows"]["final_fit"] == 720 - model.report_["rows"]["calibration"] < 720
    quotes = model.predict_table(test)
    covered = quotes["price"].between(quotes["prediction_lower"], quotes["prediction_upper"]).mean()
    assert 0.72 < covered == model.evaluate(test)["interval"]["coverage"] < 0.88
    width = quotes["prediction_upper"] - quotes["prediction_lower"]
    assert np.ptp(width if shift else width / quotes["prediction"]) < 1e-9


def test_flags_floors_and_the_held_trend():
    model = TableModel("price", "linearsvr", test_size=0).fit(TABLE)
    rows = TABLE.iloc[[5] * 6].reset_index(drop=True).assign(cost=[0, 0, 0, 0, 0, 1e5])
    rows.loc[1, "truck"], rows.loc[2, "distance km"] = "barge", -5000
    rows.loc[3:4, "departure"] += pd.to_timedelta([70, 700], "W")
    quotes = model.predict_table(rows, at_least="cost", margin=0.05)
    flags = quotes["prediction_flags"].tolist()
    assert flags[:2] == ["", "truck: unseen category"]
    assert flags[2].startswith("distance km: outside the training range; raised")
    assert flags[3:] == ["", "departure: outside the training range", "raised to stay above cost"]
    assert quotes["prediction"][2] > 0
    assert quotes["prediction"][3] == pytest.approx(quotes["prediction"][4])
    assert quotes["prediction"][5] == 105_000


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (2, 10), ("007", "08")])
def test_classes_come_back_as_they_were_given(labels):
    table = pd.DataFrame({"x": np.linspace(0, 1, 60), "y": [labels[0]] * 30 + [labels[1]] * 30})
    model = TableModel("y", params={"class_weight": {labels[1]: 1.01}}).fit(table)
    assert model.report_["model"] == "SVC"
    assert_array_equal(model.predict(table.iloc[[0, -1]]), labels)
    assert model.evaluate(table.replace(labels[0], "other"))["confusion"][2][0] > 25


def test_freight_with_the_published_polynomial():
    columns = """总里程 业务类型 需求类型1 需求类型2 是否续签 始发网点 目的网点 计划发车时间
        车辆长度
    车辆吨位 打包类型 运输等级 地区类型 需求紧急程度 标的展示策略""".split()  # noqa: SIM905
    params = {"kernel": "poly", "coef0": 1, "C": 1, "epsilon": 0.01}
    report = (
        TableModel("线路价格", params=params, features=columns)
        .fit(real_data("freight_deals.xlsx"))
        .report_
    )
    assert report["rows"]["test_also_in_training"] == 1815
    assert report["test"]["mae"] < 110


def test_a_kernel_that_stays_far_behind_stops_climbing(monkeypatch):
    def error(_, setting, fold, pool):  # RBF gains from C only after epsilon has fallen
        if setting["kernel"] != "rbf":
            return 100 - 40 * (setting["C"] > 3) if setting["kernel"] == "laplacian" else 200
        return 110 - (setting["epsilon"] < 0.01) * (1 + np.log(setting["C"]))

    monkeypatch.setattr("fastml._tables.tuning.TableFits._errors", error)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("aby"))
    tuning = TableModel("y", tune=True).fit(table).report_["tuning"]
    behind = [trial for trial in tuning["trials"] if trial["kernel"] == "rbf"]
    assert tuning["error"] == 60
    assert min(trial["epsilon"] for trial in behind) < 0.01
    assert max(trial["C"] for trial in behind) == 9


LONE = pd.DataFrame({"x": [*np.linspace(0, 1, 30), 9], "day": np.arange(31) * 1.5})
LONE["y"] = ["usual"] * 30 + ["lone"]


@pytest.mark.parametrize("seed", range(4))
def test_a_class_of_one_row_stays_in_training(seed):
    model = TableModel("y", tune=True, test_size=0.5, seed=seed).fit(LONE)
    assert model.predict(LONE.iloc[:3]).tolist() == ["usual"] * 3
    assert {each["class"]: each["rows"] for each in model.report_["classes"]}["lone"] == 0


@pytest.mark.filterwarnings("ignore:The least populated")
@pytest.mark.parametrize(
    "options",
    [
        {"model": "svccv"},
        {"model": "nusvc", "tune": True, "params": {"nu": 0.5}},
        {"split_by_time": "day"},
        {"split_by_time": "day", "tune": True, "test_size": 0},
    ],
    ids=str,
)
def test_a_class_too_small_for_the_folds_is_named(options):
    with pytest.raises(ValueError, match=r"class 'lone' has [01] training row"):
        TableModel("y", **options).fit(LONE)


@pytest.mark.parametrize("probability", [True, False, "deprecated"])
def test_only_a_calibrated_model_adds_probabilities(probability):
    table = pd.DataFrame({"x": np.linspace(0, 1, 60), "y": np.repeat(["a", "b"], 30)})
    params = {"probability": probability, "kernel": "rbf"}
    quotes = TableModel("y", params=params, tune=True).fit(table).predict_table(table)
    assert ("prediction_probability" in quotes) == (probability is True)


def test_time_spent_compiling_does_not_cut_tuning_short(monkeypatch):
    def error(fits, setting, fold, pool):
        with event.trigger_event("numba:compiler_lock"):
            time.sleep(0.6 * (setting["kernel"] == "linear" and fold is fits._folds[0]))
        return 1 + (setting["kernel"] == "linear")

    monkeypatch.setattr("fastml._tables.tuning.TableFits._errors", error)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("aby"))
    tuning = TableModel("y", tune=True, max_time=0.5).fit(table).report_["tuning"]
    assert not tuning["reached_max_time"]


def test_nu_is_tuned_within_what_a_rare_class_allows():
    x = np.random.default_rng(0).normal(size=400)
    table = pd.DataFrame({"x": x, "y": np.where(x > 1.7, "rare", "usual")})
    report = TableModel("y", model="nusvc", tune=True).fit(table).report_
    assert report["tuning"]["best"]["nu"] < 2 * np.mean(x > 1.7)
    assert report["test"]["accuracy"] > 0.97
