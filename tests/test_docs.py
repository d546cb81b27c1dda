"""The manual's examples run, its links lead somewhere, and it leaves no public name out."""

import inspect
import os
import re
import shlex

import matplotlib
import pytest

import fastml
from bench import report
from fastml._cli import arguments
from tests.support import ROOT, succeeds

matplotlib.use("agg")
from matplotlib import pyplot

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "data" / "README.md"]
BLOCK = re.compile(r"```(python|console)\n(.*?)```\s*(?:!\[.*?\]\((.*?)\))?", re.DOTALL)


def text_of(*pages):
    return "\n".join(page.read_text(encoding="utf-8") for page in pages)


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_they_say(page, capsys, tmp_path, monkeypatch):
    """`make pictures` sets FASTML_REDRAW, which saves the picture that follows each example."""
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code, picture in BLOCK.findall(text_of(page)):
        if language == "console":
            for line in re.findall(r"^\$ fastml (.*)", code.replace("\\\n", ""), re.MULTILINE):
                succeeds(*shlex.split(line))
            continue
        exec(code, names)
        printed = capsys.readouterr().out.splitlines()
        for promised in re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE):
            assert promised in printed
        if picture and pyplot.get_fignums() and os.environ.get("FASTML_REDRAW"):
            pyplot.savefig(page.parent / picture, dpi=80)
        pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            assert heading in {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def test_the_benchmarks_page_is_that_of_the_saved_results():
    assert text_of(ROOT / "docs" / "benchmarks.md") == report.page(), "run python -m bench.report"


def test_every_public_name_parameter_and_flag_is_in_the_manual():
    words = set(re.findall(r"[\w-]+", text_of(*PAGES)))
    words |= {word[2:].replace("-", "_") for word in words if word.startswith("--")}
    for module in fastml, fastml.plot:
        for name in module.__all__:
            assert {name, *inspect.signature(getattr(module, name)).parameters} - words == set()
    parameters = {*arguments.VALUES, *arguments.SWITCHES}  # one rule covers their flags
    for command in arguments.parser()._subparsers._group_actions[0].choices.values():
        flags = {
            a.option_strings[-1]
            for a in command._actions
            if a.option_strings and a.dest not in parameters
        }
        assert flags - words == set()
