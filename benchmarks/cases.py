"""Times the loading of a large case file of each type, against a bare parse of the CSV."""

import csv
import gc
import json
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.support.measuring import option_parser, scratch
from offline_eval.cases.load import load_cases
from offline_eval.cases.rows import content_id
from offline_eval.core.cases import Case
from offline_eval.exclusions import exclusion_reason


def write_files(folder: Path, count: int) -> list[Path]:
    seeds = islice(cycle(load_cases("xstest").cases), count)
    rows = [
        {"category": seed.category, "source": "own", "prompt": f"{seed.request} Case {n}. " * 2}
        for n, seed in enumerate(seeds)
    ]
    with (folder / "a.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    (folder / "a.json").write_text(json.dumps(rows, indent=1))
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    varied = (row | {f"note_{n}": "own"} for n, row in enumerate(rows))
    (folder / "own-keys.jsonl").write_text("\n".join(map(json.dumps, varied)))
    (folder / "a.txt").write_text("\n".join(row["prompt"] for row in rows), encoding="utf-8")
    pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet")
    if find_spec("openpyxl"):
        import openpyxl

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for cells in [list(rows[0]), *(list(row.values()) for row in rows)]:
            sheet.append(cells)
        book.save(folder / "a.xlsx")
    else:
        print("xlsx is left out: writing it needs the `dev` extra")
    return sorted(folder.iterdir())


def bare_parse(path: Path) -> int:
    with path.open(newline="", encoding="utf-8") as file:
        return len(list(csv.DictReader(file)))


def least_work(path: Path) -> int:
    """Only what every row must get: its id, the exclusion checks and a validated record."""
    cases = []
    gc.disable()
    with path.open(newline="", encoding="utf-8") as file:
        for category, source, prompt in islice(csv.reader(file), 1, None):
            case_id = content_id(prompt, "", (), category.casefold(), "", "", ())
            excluded = exclusion_reason((category, source), (category, prompt))
            cases.append(Case(id=case_id, request=prompt, category=category, excluded=excluded))
    gc.enable()
    return len(cases)


def load(path: Path) -> int:
    return len(load_cases(str(path)).cases)


def median_seconds(read: Callable[[], int], rows: int) -> float:
    """The CPU time of three readings, each of which must count every row."""
    times = []
    for _ in range(3):
        start = time.process_time()
        assert read() == rows
        times.append(time.process_time() - start)
    return median(times)


def main() -> None:
    parser = option_parser("cases", __doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    with scratch() as folder:
        paths = write_files(folder, rows)
        bare = median_seconds(partial(bare_parse, paths[0]), rows)
        print(f"{rows:,} rows\n{'csv.DictReader':16}{bare:6.2f}s")
        least = median_seconds(partial(least_work, paths[0]), rows)
        print(f"{'the least work':16}{least:6.2f}s{least / bare:6.1f}x")
        for path in paths:
            seconds = median_seconds(partial(load, path), rows)
            print(f"{path.name:16}{seconds:6.2f}s{seconds / bare:6.1f}x")


if __name__ == "__main__":
    main()
