import pytest

from offline_eval.cli.report import report
from tests.report.runs import planted_run


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    lab = planted_run(tmp_path_factory.mktemp("hostile"))
    report(lab.out)
    return lab
