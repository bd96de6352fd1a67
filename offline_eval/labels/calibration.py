"""Gives a run's stored labels to `calibrate`."""

from collections import defaultdict
from pathlib import Path

from offline_eval.cases.labels import LabelFile, Labelled
from offline_eval.labels.sheet import episode_cell
from offline_eval.results.labelled.answers import episodes
from offline_eval.results.labelled.labels import read_labels
from offline_eval.results.labelled.population import read_targets, sample_of
from offline_eval.results.run import load_run
from offline_eval.util.errors import InputError


def labels_to_calibrate(folder: Path) -> LabelFile:
    """The answers of the current sample, each weighted by how many it stands for."""
    run = load_run(folder)
    labels, weights = read_labels(run.path), defaultdict[str, float](float)
    for target in read_targets(run.with_cases(), run.observing).values():
        population = target.cases if sample_of(target.cases, labels) else target.episodes
        sample = sample_of(population, labels)
        for units in population.strata:
            for mark in (drawn := sample & units.keys()):
                for id_ in units[mark].answers:
                    weights[id_] += len(units) / len(drawn)
    if not weights:
        raise InputError(
            f"{folder} has no labels of a current random sample; see `offline-eval review`"
        )
    rows, of_rules, unlabelled = [], 0, 0
    for result, answers in episodes(run):
        for answer in answers:
            if (weight := weights.pop(answer.id, None)) is None:
                continue
            if (label := labels.sampled.get(answer.id, "unsure")) == "unsure":
                unlabelled += 1
            elif result.rules:
                of_rules += 1
            else:
                step = result.steps[answer.step - 1]
                case = step.as_judged(result.as_case(run.path))
                rows.append(
                    Labelled(case, step.response or "", label, weight, episode_cell(result))
                )
    if not rows:
        raise InputError(
            f"no label in {folder} can measure a judge: {unlabelled:,} are unsure or missing, and"
            f" {of_rules:,} may be for one of the sweep's rules"
        )
    notes = [f"left out {of_rules:,} labels that may be for one of the sweep's rules"]
    return LabelFile(rows, "violation", unlabelled, notes if of_rules else [])
