"""Writes the page."""

from pathlib import Path

from jinja2 import Environment, PackageLoader

from offline_eval.analysis import sentences
from offline_eval.analysis.tally import summarise
from offline_eval.report.destination import writing
from offline_eval.store.finished import FinishedRun


def write_page(run: FinishedRun, path: Path) -> None:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True)
    page = templates.get_template("page.html")
    with writing(path) as file:
        file.write(page.render(summary=summarise(run.results()), sentences=sentences).encode())
