"""Writes the synthetic tables in data/. Run it as `python -m bench.sample_tables`."""

from pathlib import Path

import numpy as np
import pandas as pd

FOLDER = Path(__file__).resolve().parent.parent / "data"


def shipments(rows: int, start: str, days: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    minutes = np.sort(rng.integers(days * 48, size=rows)) * 30
    departure = pd.Timestamp(start) + pd.to_timedelta(minutes, "min")
    distance = np.round(np.exp(rng.uniform(3.5, 7.3, rows)))
    truck, urgent = rng.integers(3, size=rows), rng.uniform(size=rows) < 0.15
    load = np.round(np.array([1.5, 7, 14])[truck] * rng.uniform(0.4, 1, rows), 1)
    cost = (60 + distance**0.9 * np.array([2.0, 3.4, 5.0])[truck]) * (1 + load / 100)
    cost *= np.exp(rng.normal(0, 0.02, rows))
    markup = 1.08 + 0.25 * urgent + 0.06 * (departure.day_of_week > 4) + 0.04 * (departure.hour < 6)
    return pd.DataFrame({
        "job id": 10_000 * seed + np.arange(rows),
        "departure": departure.strftime("%Y-%m-%d %H:%M"),
        "distance km": distance.astype(int),
        "truck": np.array(["van", "rigid", "articulated"])[truck],
        "load t": np.where(rng.uniform(size=rows) < 0.05, np.nan, load),
        "service": np.where(urgent, "urgent", "standard"),
        "cost": np.round(cost, 2),
        "price": np.round(cost * markup * np.exp(rng.normal(0, 0.03, rows))).astype(int),
    })  # fmt: skip


def shops() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    population = 50 + rng.gamma(1.5, 25, 80)
    profit = 1.2 * population - 40 + rng.normal(0, 20, 80)
    return pd.DataFrame({"population": population, "profit": profit}).round(1)


def main() -> None:
    jobs = shipments(60, "2025-12-20", 30, 2).drop(columns=["cost", "price"])
    tables = {"deals": shipments(1200, "2025-01-01", 365, 1), "jobs": jobs, "shops": shops()}
    for name, table in tables.items():
        table.to_csv(FOLDER / f"synthetic_{name}.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main()
