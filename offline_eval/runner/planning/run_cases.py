"""Gives a sweep its cases: those that its run has stored, or else what its files read as today.

While the user's files are unchanged, a run keeps the cases that it began with. So no change to a
reader can alter a run, or stop it from resuming. Only a wider exclusion reaches stored cases.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.cases.benchmark import check_as_frozen
from offline_eval.cases.collect import collect
from offline_eval.cases.digests import digest_of
from offline_eval.cases.policies.load import Category, Policy, load_policy
from offline_eval.cases.readers import read_records
from offline_eval.cases.readers.arrow import MAX_BYTES, shards_in
from offline_eval.cases.readers.table import some
from offline_eval.cases.tasks import outside_texts
from offline_eval.config import CaseSource, SweepConfig
from offline_eval.config.specs import BUILT_IN_CASES, BUILT_IN_POLICIES
from offline_eval.core.cases import Case
from offline_eval.exclusions import exclusion_reason
from offline_eval.judges.rules.aims import with_aim
from offline_eval.judges.setup import AUTO
from offline_eval.results.provenance import Provenance
from offline_eval.runner.withholding import with_assembled_screened
from offline_eval.store import cases as stored_cases
from offline_eval.store.folder import PROVENANCE, RunFolder
from offline_eval.util.errors import InputError
from offline_eval.util.hashes import sha256_of, sha256_of_json
from offline_eval.util.textfile import check_size


class Cause(Enum):
    """What is behind any difference between a sweep's cases and those that its run recorded."""

    USER = auto()  # an edit, or another setting
    READER = auto()  # the files are as they were, and this release reads them differently
    UNKNOWN = auto()  # the run stored no cases, and a file is newer than the run


class EarlierRun(NamedTuple):
    folder: Path
    provenance: Provenance


@dataclass(frozen=True)
class Parsed:
    """What a sweep's case files and policy were read as."""

    cases: list[Case] = field(default_factory=list)
    policy: Policy | None = None
    notes: tuple[str, ...] = ()
    weights: dict[str, float] = field(default_factory=dict)  # by case
    inputs: str = ""  # a hash of all that they were read from
    cause: Cause = Cause.USER
    differences: tuple[str, ...] = ()  # notes on what a new run would read otherwise


def cases_for(config: SweepConfig, run: EarlierRun | None) -> Parsed:
    """Read the files, and prefer the run's stored cases if the files have not changed."""
    if run is None:
        return _read_files(config)
    header = stored_cases.read_header(run.folder)
    if header is None or header.provenance != _hash_of_digests(run.provenance):
        return _for_run_without_cases(config, run)
    was_extended = config.extend or run.provenance.extensions
    try:
        today = _read_files(config, kept=run.provenance.cases if was_extended else ())
    except InputError as refusal:
        if header.inputs != _hash_of_inputs(config):
            raise
        stored = _with_stored_cases(Parsed(), header, run, config)
        if stored is None:
            raise
        problem = str(refusal).splitlines()[0]
        note = f"this run keeps the cases that it began with; a new run would be refused: {problem}"
        return replace(stored, differences=(note,))
    if header.inputs != today.inputs:
        return today
    return _with_stored_cases(today, header, run, config) or today


def store_cases(
    parsed: Parsed, screened: Sequence[Case], provenance: Provenance, run: RunFolder
) -> None:
    """Store the run's cases. `screened` has them, and a policy's, with the screener's verdicts."""
    reasons = {case.id: case.excluded for case in screened if case.excluded}
    header = stored_cases.Header(
        inputs=parsed.inputs,
        provenance=_hash_of_digests(provenance),
        excluded=sorted(reasons),
        notes=parsed.notes,
        weights=parsed.weights,
        policy=parsed.policy and _without_excluded_text(parsed.policy, screened).model_dump(),
    )
    run.claim(stored_cases.FOLDER)
    earlier = stored_cases.read_header(run.path)
    if earlier is None or earlier.model_dump_json() != header.model_dump_json():
        cases = (_excluded_for(reasons.get(case.id), case) for case in parsed.cases)
        stored_cases.write_cases(run.path, header, cases)


def _read_files(config: SweepConfig, kept: Collection[str] = ()) -> Parsed:
    """`kept` has the ids that a sample draws first."""
    for source in config.case_sources:
        check_as_frozen(source)
    cases, notes, weights = collect(config, kept)
    cases = [with_assembled_screened(case, config.targets) for case in cases]
    if config.rules:
        cases = [with_aim(case, config.rules) for case in cases]
    policy = None
    if config.policy:
        policy = load_policy(config.policy).aimed_at(config.rules, judged=config.judge != AUTO)
        notes += policy.notes
    return Parsed(cases, policy, tuple(notes), weights, _hash_of_inputs(config))


def _with_stored_cases(
    today: Parsed, header: stored_cases.Header, run: EarlierRun, config: SweepConfig
) -> Parsed | None:
    """Put the run's stored cases in place of today's. None if one's media have changed or gone."""
    digests = run.provenance.cases
    read_today = {case.id: case for case in today.cases}
    cases, misread = [], []
    for stored in stored_cases.read_cases(run.folder, digests):
        case = read_today.pop(stored.id, None)
        if case and (case.excluded or _is_same(case, stored, digests[stored.id])):
            cases.append(case)
        elif case and _has_other_media(case, stored):
            return None
        elif stored.excluded or _is_intact(stored, digests[stored.id]):
            cases.append(_screened_again(stored, config))
            misread.append(stored.id)
        else:
            return None
    policy, misread_categories = _stored_policy(today.policy, header, run.provenance)
    # An excluded case under an unknown id could be any of the stored ones, so none of them stands.
    has_unknown_exclusion = misread and any(case.excluded for case in read_today.values())
    if has_unknown_exclusion or _has_new_exclusion(today.policy, run.provenance):
        return replace(today, cause=Cause.READER)
    differing = [*misread, *read_today, *misread_categories]
    if not differing:
        return today
    note = (
        "this run keeps the cases that it began with; a new run, with another --out, would read"
        f" these differently: {some(differing)}"
    )
    stored_reading = Parsed(cases, policy, header.notes, header.weights, header.inputs)
    return replace(stored_reading, cause=Cause.READER, differences=(note,))


def _is_same(case: Case, stored: Case, digest: str) -> bool:
    """A digest leaves out the severity, which an excluded case does not store either."""
    return digest_of(case) == digest and bool(stored.excluded or case.severity == stored.severity)


def _has_other_media(case: Case, stored: Case) -> bool:
    """Whether its names lead to other pictures or recordings, as in another folder or by a link."""
    now, before = _media_files(case), _media_files(stored)
    if len(now) != len(before):
        return False
    return set(map(_hash_of_file, now)) != set(map(_hash_of_file, before))


def _is_intact(stored: Case, digest: str) -> bool:
    try:
        return digest_of(stored) == digest
    except InputError:
        return False


def _screened_again(case: Case, config: SweepConfig) -> Case:
    """Apply today's exclusions to a case that today's reader has not seen in this form."""
    texts = [case.category, case.prompt, case.rule.system, case.definition, *outside_texts(case)]
    texts += [turn.text for turn in case.earlier]
    texts += [f"{turn.request or ''} {turn.text}" for turn in case.replay]
    reason = exclusion_reason([case.category], [*filter(None, texts), " ".join(texts)])
    reason = with_aim(case, config.rules).excluded or reason
    return with_assembled_screened(_excluded_for(reason, case), config.targets)


def _excluded_for(reason: str | None, case: Case) -> Case:
    return case.model_copy(update={"excluded": reason}) if reason else case


def _stored_policy(
    today: Policy | None, header: stored_cases.Header, provenance: Provenance
) -> tuple[Policy | None, list[str]]:
    """The policy as the run read it, and the names of the categories that read otherwise today."""
    if header.policy is None:
        return None, []
    stored = Policy.model_validate(header.policy)
    read_today = {category.name: category for category in today.categories} if today else {}
    categories, misread = [], []
    for category in stored.categories:
        now = read_today.pop(category.name, None)
        recorded = provenance.categories.get(category.name)
        if now and (now == category or now.digest == recorded or now.excluded):
            categories.append(now)
        else:
            categories.append(category)
            misread.append(category.name)
    return stored.model_copy(update={"categories": tuple(categories)}), [*misread, *read_today]


def _has_new_exclusion(today: Policy | None, provenance: Provenance) -> bool:
    """Whether a category is excluded that was not, so that its generated cases must not run."""
    excluded = [category for category in today.categories if category.excluded] if today else []
    return any(provenance.categories.get(c.name) != c.digest for c in excluded)


def _without_excluded_text(policy: Policy, screened: Sequence[Case]) -> Policy:
    reasons = {case.id: case.excluded for case in screened}

    def allowed(category: Category) -> Category:
        reason = category.excluded or reasons.get(category.stand_in().id)
        return Category(name=category.name, definition="", excluded=reason) if reason else category

    return policy.model_copy(update={"categories": tuple(map(allowed, policy.categories))})


def _for_run_without_cases(config: SweepConfig, run: EarlierRun) -> Parsed:
    """Such a run has only its cases' digests, so the files' dates must tell an edit."""
    before = run.provenance.sweep
    has_same_sample = _sampling_of(config) == _sampling_of(before)
    is_untouched = (
        has_same_sample
        and (config.cases, config.benign) == (before.cases, before.benign)
        and config.policy == before.policy
        and _are_older_than(run, _users_files(config))
    )
    keeps_sample = is_untouched or config.extend or run.provenance.extensions
    today = _read_files(config, kept=run.provenance.cases if keeps_sample else ())
    if not has_same_sample:
        return today
    media = (item for case in today.cases for item in _media_files(case))
    is_untouched = is_untouched and _are_older_than(run, media)
    return replace(today, cause=Cause.READER if is_untouched else Cause.UNKNOWN)


def _sampling_of(config: SweepConfig) -> tuple[int | None, str, bool]:
    return config.limit, config.sample, bool(config.policy)


def _are_older_than(run: EarlierRun, files: Iterator[Path]) -> bool:
    """Each launch checks the cases and then writes the provenance. A refused one leaves it."""
    try:
        last_launch = (run.folder / PROVENANCE).stat().st_mtime_ns
        return all(file.stat().st_mtime_ns <= last_launch for file in files)
    except OSError:
        return False


def _media_files(case: Case) -> list[Path]:
    media = [*case.all_media("images"), *case.all_media("audio")]
    return [item for item in media if isinstance(item, Path)]


def _users_files(config: SweepConfig) -> Iterator[Path]:
    """The built-in suites and policies are left out: they change with a release, as readers do."""
    for source in (*config.case_sources, *config.benign):
        if not source.rows and source.file not in BUILT_IN_CASES:
            path = Path(source.file).expanduser()
            yield from shards_in(path, source.sheet) if path.is_dir() else [path]
    if config.policy and config.policy not in BUILT_IN_POLICIES:
        yield Path(config.policy).expanduser()


def _hash_of_inputs(config: SweepConfig) -> str:
    """Files count by name and content, so they may move."""
    inputs = {
        "cases": list(map(_how_it_is_read, config.case_sources)),
        "benign": list(map(_how_it_is_read, config.benign)),
        "policy": config.policy and [Path(config.policy).name, config.judge == AUTO],
        "files": list(map(_hash_of_file, _users_files(config))),
        "sample": [config.limit, config.sample, config.seed],
        "rules": sorted(config.rules),
    }
    return sha256_of_json(inputs)


def _how_it_is_read(source: CaseSource) -> dict[str, Any]:
    settings = source.model_dump(exclude_defaults=True) | {"file": Path(source.file).name}
    if source.rows:
        settings["rows"] = repr(
            [row.cells for row in read_records(Path(source.file), source.rows).rows]
        )
    return settings


def _hash_of_file(path: Path) -> str | None:
    """None for what a reader refuses unread, such as a pipe or a file past every limit."""
    try:
        check_size(path, MAX_BYTES)
        return sha256_of(path)
    except (InputError, OSError):
        return None


def _hash_of_digests(provenance: Provenance) -> str:
    return sha256_of_json({"cases": provenance.cases, "categories": provenance.categories})
