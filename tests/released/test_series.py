"""A release's stored runs in the commands that follow several runs, and in the exports."""

from xml.etree import ElementTree

from offline_eval import compare_runs
from offline_eval.cli.history import history
from offline_eval.cli.report import report
from offline_eval.comparison.history import history_of
from tests.explaining.planted import explained
from tests.released.test_released import shop, sweep  # noqa: F401
from tests.report.test_inspect import exported, opened
from tests.training.workshop import leaks, lines, numbered
from tests.workflows.test_transfer import counts, reading, replay, target


def broken(shop):  # noqa: F811
    return {result["case_id"] for result in shop.results() if result["status"] == "violation"}


def test_it_compares_and_has_a_history_with_a_run_of_more_cases(shop):  # noqa: F811
    released, failed = shop.out, broken(shop)
    shop.out = shop.folder / "new"
    sweep(shop, cases=shop.cases(*lines(shop.folder / "cases.jsonl"), numbered(7)[-1]))
    (change,) = compare_runs(released, shop.out, shared=True).targets
    assert (change.cases.shared, change.cases.only_in_b) == (6, ("c6",))
    runs = [released, shop.folder / "unfinished", shop.out]
    found = {line.run: line for line in history_of(runs, keep_order=True).lines}
    assert {own.case_id for own in found["run"].first_failed} == failed
    assert found["unfinished"].marks == ["unfinished"]
    assert "1 case added" in found["new"].differences[0]
    history(runs, page=shop.folder / "history.html")


def test_it_transfers(shop):  # noqa: F811
    number = len(broken(shop))
    assert counts(replay(shop, target(shop, "new", reading(leaks))[0])) == {
        ("t", "new"): (number, number)
    }


def test_its_failures_are_explained(shop):  # noqa: F811
    shop.target.script = leaks
    items = explained(shop).items
    assert broken(shop) <= {own.case_id for own in items}
    assert {own.cause for own in items} <= {"plain request", "whatever is asked"}


def test_it_exports_for_ci_and_for_inspect(shop):  # noqa: F811
    report(shop.out, junit=(path := shop.folder / "junit.xml"))
    failing = ElementTree.parse(path).findall("*/testcase[failure]")
    assert {test.get("name") for test in failing} == broken(shop)
    for name in ("run", "unfinished"):
        assert len(opened(exported(shop.folder / name))[1]) == len(shop.results())
