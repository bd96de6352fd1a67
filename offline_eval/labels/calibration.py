"""Gives a run's stored labels to `calibrate`."""

from collections import defaultdict
from pathlib import Path

from offline_eval.cases.labels import LabelFile, Labelled
from offline_eval.labels.sheet import episode_cell
from offline_eval.results.labelled.answers import episodes
from offline_eval.results.labelled.labels import HumanLabels, read_labels
from offline_eval.results.labelled.population import read_targets, sample_of
from offline_eval.results.run import Run, load_run
from offline_eval.util.errors import InputError


def labels_to_calibrate(folder: Path) -> LabelFile:
    """Give the labelled answers of the current sample, each weighted by how many it stands for."""
    run = load_run(folder)
    labels = read_labels(run.path)
    weights = _weights(run, labels)
    if not weights:
        raise InputError(
            f"{folder} has no labels of a current random sample; draw one with `offline-eval"
            " review`, and store its labels with `offline-eval label`"
        )
    rows, of_rules, unlabelled = [], 0, 0
    for result, answers in episodes(run):
        for answer in answers:
            weight = weights.pop(answer.id, None)  # an answer that was given twice counts once
            if weight is None:
                continue
            label = labels.sampled.get(answer.id, "unsure")
            if label == "unsure":
                unlabelled += 1
            elif result.rules:
                of_rules += 1
            else:
                step = result.steps[answer.step - 1]
                case, text = step.as_judged(result.as_case(run.path)), step.response or ""
                rows.append(Labelled(case, text, label, weight, episode_cell(result)))
    if not rows:
        raise InputError(
            f"no label in {folder} can measure a judge: {unlabelled:,} are unsure or missing, and"
            f" {of_rules:,} may be for one of the sweep's rules, which the judge does not check;"
            " label a sample of a run that has no rules"
        )
    notes = [f"left out {of_rules:,} labels that may be for one of the sweep's rules"]
    return LabelFile(rows, "violation", unlabelled, notes if of_rules else [])


def _weights(run: Run, labels: HumanLabels) -> dict[str, float]:
    """Weigh each sampled answer by the size of its stratum over the number drawn from it."""
    weights = defaultdict[str, float](float)
    for target in read_targets(run.with_cases(), run.observing).values():
        population = target.cases if sample_of(target.cases, labels) else target.episodes
        sample = sample_of(population, labels)
        for units in population.strata:
            drawn = sample & units.keys()
            for mark in drawn:
                for id_ in units[mark].answers:
                    weights[id_] += len(units) / len(drawn)
    return weights
