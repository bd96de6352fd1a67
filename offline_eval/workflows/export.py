"""Makes a safety dataset from finished runs."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from offline_eval.results.run import Run
from offline_eval.runner.progress import Observer
from offline_eval.serving.hosting import Host, on_ray, with_models
from offline_eval.training.dataset import FILES, RECORD, Exported, open_dataset
from offline_eval.training.exporting import Exporter, ExportSettings
from offline_eval.workflows.frame import discard_journal, output_folder, work_journal

_WORK = ".work"  # the journal of the writer's calls, until the dataset is whole


def export(
    runs: Sequence[Run],
    settings: ExportSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
    host: Host = on_ray,
) -> Exported:
    """Write the dataset into `out`, or give the one that is there if it was made the same way."""
    out = out.expanduser()
    exporter = Exporter(runs, settings, hosting, observer)
    with output_folder(out, "export", marks=[_WORK, RECORD]):
        if (out / RECORD).exists():
            open_dataset(out).check_made_from(exporter.made_from)
            observer.say(f"{out} holds this dataset already")
            discard_journal(out / _WORK)  # a kill can leave it
        else:
            with work_journal(out / _WORK) as work:
                work.check_free(*FILES, within=out)
                write = partial(exporter.write, out, work)
                with_models(exporter.model_set, write, observer.say, host)
    return open_dataset(out).record
