"""Plans a sweep for a folder that may already hold a run."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from offline_eval.config import SweepConfig
from offline_eval.results.provenance import Provenance, provenance_of
from offline_eval.runner.planning.moved_models import with_moved_models
from offline_eval.runner.planning.plan import Plan, make_plan
from offline_eval.runner.planning.run_cases import EarlierRun
from offline_eval.runner.planning.served import with_recorded_settings
from offline_eval.store.folder import JOURNAL
from offline_eval.store.reader import read_journal
from offline_eval.util.errors import InputError


def plan_for(config: SweepConfig, out: Path | None) -> Plan:
    """A run keeps its cases, its date and its models' names.

    One from before targets took their checkpoint's sampling settings keeps those too.
    """
    stored = recorded_in(out)
    if out is None or stored is None:
        return make_plan(config)
    config = with_recorded_settings(with_moved_models(config, stored), stored.served)
    config = config.dated(stored.template_date)
    plan = make_plan(config, run=EarlierRun(out.expanduser(), stored))
    return replace(plan, served=stored.served)


def recorded_in(out: Path | None) -> Provenance | None:
    with suppress(InputError):  # opening the run says what is wrong with it
        if out and (path := out.expanduser() / JOURNAL).is_file():
            with read_journal(path, finished=False) as journal:
                if journal.has_work():
                    return provenance_of(journal.read_meta("provenance"), out)
    return None
