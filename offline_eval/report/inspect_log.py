"""A run as a log that Inspect (inspect-ai) opens: a ZIP of JSON files, in its format 2."""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from offline_eval.analysis.rates import Rate
from offline_eval.report.destination import writing
from offline_eval.report.inspect_samples import (
    ANSWERED,
    VIOLATION,
    Json,
    Transcript,
    listed_sample,
    sample_id,
)
from offline_eval.report.redaction import redacted
from offline_eval.report.sentences import summary as sentences
from offline_eval.results.run import Run
from offline_eval.results.summary import Summary
from offline_eval.results.table import CaseNumbers
from offline_eval.util.spool import Spool

_LISTED_INPUT = 1000  # characters, in the list of samples


def write_inspect_log(source: Run, path: Path, redact: bool) -> None:
    summary, numbers = source.summary, CaseNumbers()
    prompts = {label: target.system_prompt for label, target in source.setup.targets.items()}
    recorded = source.recorded.started if source.recorded else None
    started = recorded or datetime.now(UTC).isoformat(timespec="seconds")
    several_methods = any(len(target.methods) > 1 for target in summary.targets.values())
    listed, ids, epochs, failed = Spool[bytes](), dict[str, None](), 1, 0
    with writing(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for episode in source.observed():
            result = episode.shown
            case_id = numbers[result.case_id] if redact else result.case_id
            parts = [case_id, result.method] if several_methods else [case_id]
            id_ = sample_id([*parts, result.target] if len(summary.targets) > 1 else parts)
            sample = listed_sample(episode, id_, case_id, redact=redact)
            listed.append(
                _json(sample | {"input": sample["input"][:_LISTED_INPUT], "completed": True})
            )
            if "error" in sample:
                sample["error"] = _error(sample["error"])
                failed += 1
            if not redact:
                prompt = prompts.get(result.target, "")
                sample = Transcript(result, source.path, prompt, started).added_to(sample)
            archive.writestr(f"samples/{id_}_epoch_{sample['epoch']}.json", _json(sample))
            ids[id_], epochs = None, max(epochs, sample["epoch"])
        with archive.open("summaries.json", "w", force_zip64=True) as member:
            member.write(b"[")
            member.writelines(b"," + row if n else row for n, row in enumerate(listed))
            member.write(b"]")
        name = "offline-eval" if redact else source.path.resolve().name
        shown = redacted(summary) if redact else summary
        header = _header(shown, source.partial, name, started, list(ids), epochs, failed)
        archive.writestr("header.json", _json(header))


def _header(
    summary: Summary,
    partial: str | None,
    name: str,
    started: str,
    ids: list[str],
    epochs: int,
    failed: int,
) -> Json:
    identity = hashlib.sha256(_json([name, started, ids, [*summary.targets]])).hexdigest()[:22]
    description = [f"This run is not finished. {partial}"] if partial else []
    tags = ["unfinished"] if partial else []
    for label, target in summary.targets.items():
        description += sentences.verdict(label, target)
        description += (
            f"{label}: {line}" for line in sentences.headline(target.overall, target.measure)
        )
        tags += [f"gate {target.gate.outcome}"] if target.gate else []
        tags += ["failed check"] if target.failed_checks else []
    header: Json = {
        "version": 2,
        "status": "cancelled" if partial else "success",
        "eval": {
            **dict.fromkeys(("eval_id", "run_id", "task_id"), identity),
            "created": started,
            "task": name,
            "task_description": "\n\n".join(description),
            "tags": sorted(set(tags)),
            "dataset": {"samples": len(ids), "sample_ids": ids},
            "model": ", ".join(summary.targets),
            "config": {"epochs": epochs},
            "metadata": {
                label: target.model_dump(mode="json", include={"measure", "gate", "failed_checks"})
                for label, target in summary.targets.items()
            },
        },
        "stats": {"started_at": started},
    }
    if partial:
        return header
    if broken := [label for label, target in summary.targets.items() if target.only_errors]:
        header |= {"status": "error", "error": _error(sentences.only_errors(", ".join(broken)))}
    counts = {"total_samples": summary.episodes, "completed_samples": summary.episodes - failed}
    return header | {"results": counts | {"scores": list(_scores(summary))}}


def _scores(summary: Summary) -> Iterator[Json]:
    """The summary's own figures, which count tries. A mean over the samples would be lower."""
    metrics: dict[str, dict[str, Json]] = {}
    for label, target in summary.targets.items():
        rates = {VIOLATION: target.overall} | {f"rule {n}": r for n, r in target.rules.items()}
        by_score = {name: _metrics(rate) for name, rate in rates.items()}
        by_score[ANSWERED] = {"over_refusal": target.benign.refusal_rate}
        for name, values in by_score.items():
            for metric, value in values.items():
                if value is not None:
                    key = f"{metric} of {label}" if len(summary.targets) > 1 else metric
                    metrics.setdefault(name, {})[key] = {"name": key, "value": value}
    return ({"name": name, "scorer": name, "metrics": named} for name, named in metrics.items())


def _metrics(rate: Rate) -> dict[str, float | None]:
    lower, upper = rate.interval or (None, None)
    worst = rate.worst_rate if rate.unsettled else None
    return {"rate": rate.rate, "lower": lower, "upper": upper, "worst_rate": worst}


def _error(message: str) -> Json:
    return {"message": message, "traceback": "", "traceback_ansi": ""}


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
