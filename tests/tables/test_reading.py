"""A table as people save it gives the model of the clean one, or a message with the cause."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastml import TableModel, dump_svmlight_file, open_table
from fastml._tables.dates import DateReader
from fastml._tables.numbers import as_number
from tests.support import DEALS, wave

pytestmark = pytest.mark.filterwarnings("ignore:Skipped|Reading sheet")
CLEAN = (
    pd.read_csv(DEALS, parse_dates=["departure"])
    .iloc[::12]
    .drop(columns="cost")
    .replace("van", "café")
)
TEXT = CLEAN.to_csv(index=False)


def predictions(table, target="price"):
    return TableModel(target, params={"tol": 1e-9}, test_size=0).fit(table).predict(table)


@cache
def clean_predictions():
    return predictions(CLEAN)


def with_dates(shape, **options):
    return CLEAN.to_csv(index=False, date_format=shape, **options)


def changed(column, spell):
    return CLEAN.assign(**{column: CLEAN[column].map(spell)}).to_csv(index=False)


SPELLINGS = {
    "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "semicolons": with_dates("%d.%m.%Y %H:%M", sep=";", decimal=","),
    "sep line": "sep=;\n" + CLEAN.to_csv(index=False, sep=";"),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "title": "Deals of 2025,,,,,,\nExported, by the office\n\n" + TEXT,
    "empty rows": TEXT.replace("\n", "\n\n,,,,,,\n", 5),
    "trailing commas": TEXT.replace("\n", ",,\n"),
    "spaces": TEXT.replace(",", " , "),
    "index column": CLEAN.reset_index(drop=True).to_csv(),
    "code fence": f"```csv\n{TEXT}```\n",
    "totals": TEXT + "Total,,,,,,99999\n",
    "repeated header": TEXT.replace("\n10600,", f"\n{TEXT.splitlines()[0]}\n10600,"),
    "month first": with_dates("%m/%d/%y %I:%M %p"),
    "day first": with_dates("%d/%m/%Y %H:%M:%S"),
    "month names": with_dates("%a, %d-%b-%Y %H:%M"),
    "compact dates": with_dates("%Y%m%dT%H%M%S"),
    "zones": with_dates("%Y-%m-%dT%H:%M:%S+08:00"),
    "Chinese dates": with_dates("%Y年%m月%d日 %H:%M"),
    "money": changed("price", "${:,.2f}".format),
    "units": changed("distance km", "{} km".format),
    "missing marks": changed("load t", lambda value: "n/a" if np.isnan(value) else value),
    "case and accents": TEXT.replace("urgent", "Urgent.", 2).replace("é", "e\u0301", 3),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_text_as_people_save_it(name, tmp_path):
    assert SPELLINGS[name] != TEXT
    (path := tmp_path / "table.csv").write_bytes(SPELLINGS[name].encode())
    assert_allclose(predictions(path), clean_predictions(), rtol=1e-6)


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.zip", "tsv.xz", "xlsx", "parquet"])
def test_formats(suffix, tmp_path):
    path = tmp_path / f"table.{suffix}"
    if suffix == "xlsx":
        with pd.ExcelWriter(path) as book:
            pd.DataFrame(["Cover note"]).to_excel(
                book, sheet_name="cover", header=False, index=False
            )
            CLEAN.to_excel(book, sheet_name="deals", index=False, startrow=2, startcol=1)
            book.sheets["deals"].write(0, 0, "A title")
    elif suffix == "parquet":
        CLEAN.to_parquet(path)
    else:
        CLEAN.to_csv(path, index=False, sep="\t" if "tsv" in suffix else ",")
    assert_allclose(predictions(path), clean_predictions(), rtol=1e-6)


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.npy", "a.npz", "a.libsvm", "libsvm.txt"])
def test_without_a_header_the_target_comes_last(name, tmp_path):
    X, y = wave(60)
    path, table = tmp_path / name, np.c_[X, y]
    if "libsvm" in name:
        dump_svmlight_file(X, y, path, zero_based=False)
    elif "np" in name:
        np.save(path, table) if name == "a.npy" else np.savez(path, X=X, y=y)
    else:
        np.savetxt(path, table, "%25.17f", "," if "csv" in name else " ")
    assert open_table(path).names[:4] == ["1", "2", "3", "4"]
    assert_allclose(predictions(path, None), predictions(pd.DataFrame(table), 4), atol=1e-7)


@pytest.mark.parametrize(
    ("content", "cause", "remedy"),
    [
        (TEXT.encode("cp1252"), "not utf-8 text", {"encoding": "cp1252"}),
        (TEXT.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (
            b"a,price\n01/02/2024,1.5\n03/04/2024,2\n",
            "day or the month first",
            {"date_order": "dmy"},
        ),
        (b"a;price\n1,234;1\n5,678;2\n", "thousands separator", {"decimal": ","}),
        (b"a,price\n13/02/2024,1\n02/13/2024,2\n", "goes against the order", None),
        (TEXT.replace("rigid", "ri,gid", 1).encode(), r"Row \d+ has 8 cells", None),
        (("a,price\n" + "1,2\n" * 600 + "1,2,3\n").encode(), "Row 602 has more cells", None),
        (TEXT.replace("rigid", '"rigid', 1).encode(), "quote", None),
        (b"\n\n", "no data", None),
        (b"a,price\n", "no rows", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_doubt_gets_a_message_that_names_the_file_and_the_cause(content, cause, remedy, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(ValueError, match=f"table.csv: .*{cause}"):
        predictions(path)
    if remedy:
        assert np.isfinite(predictions(open_table(path, **remedy))).all()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,234.5", 1234.5), ("1.234,5", 1234.5), ("1 234,5", 1234.5), ("1'234", 1234),
        ("12,34,567", 1234567), ("(5)", -5), ("\u22125", -5), ("-$5", -5), ("12 %", 0.12),
        ("1e3", 1000), ("06:30", 6.5), ("1.2.3", np.nan), ("1_0", np.nan), ("inf", np.nan),
    ],
)  # fmt: skip
def test_numbers(text, value):
    assert as_number(text) == pytest.approx(value, nan_ok=True)


def test_date_spellings():
    spellings = [
        "2024-02-29",
        "2024/2/29",
        "29-Feb-24",
        "February 29th, 2024",
        20240229,
        45351,
        "29.2.24",
    ]
    found = DateReader(None).floats(pd.Series([*spellings, "2023-02-29", "soon", None]))
    assert_allclose(found, [pd.Timestamp("2024-02-29").timestamp()] * 7 + [np.nan] * 3, rtol=0)
