"""The error of freight quotes on real deals, from the 15 columns that are known in advance."""

import argparse
from pathlib import Path

import fastml
from bench.measure import save

COLUMNS = [
    "总里程", "业务类型", "需求类型1", "需求类型2", "是否续签", "始发网点", "目的网点",
    "计划发车时间", "车辆长度", "车辆吨位", "打包类型", "运输等级", "地区类型", "需求紧急程度",
    "标的展示策略",
]  # fmt: skip
RUNS = {
    "--kernel poly --degree 3 --coef0 1 -C 10 --epsilon 0.005": {
        "params": {"kernel": "poly", "degree": 3, "coef0": 1, "C": 10, "epsilon": 0.005}
    },
    "--tune": {"tune": True},
    "--tune --split-by-time 计划发车时间": {"tune": True, "split_by_time": "计划发车时间"},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of real data; see data/README.md")
    deals, results = parser.parse_args().folder / "freight_deals.xlsx", {}
    for flags, options in RUNS.items():
        report = fastml.TableModel("线路价格", features=COLUMNS, **options).fit(deals).report_
        results[flags] = {key: report.get(key) for key in ("test", "new_rows", "seconds")}
        print(flags, results[flags], flush=True)
    save("freight", results)
