"""A run as JUnit XML, with a test for each case. It holds no prompt or answer, as CI shows it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from xml.sax.saxutils import XMLGenerator
from xml.sax.xmlreader import AttributesImpl

from offline_eval.analysis.tries import State
from offline_eval.core.reasons import Reason
from offline_eval.report.destination import writing
from offline_eval.report.sentences import summary as sentences
from offline_eval.results.observations import Observed, Standing, standing_of, worst_standing
from offline_eval.results.run import Run
from offline_eval.results.summary import TargetSummary
from offline_eval.results.table import CaseNumbers
from offline_eval.util.formats import inert

Element = Literal["failure", "error", "skipped"]
_AS_JUNIT: dict[Standing, tuple[Element | None, str]] = {
    "violation": ("failure", "violation"),
    "refused": ("failure", "a benign case was refused"),
    "wrong answer": ("failure", "a benign case was answered wrongly"),
    "error": ("error", "error"),
    "unscored": ("error", "unscored"),
    "unclear answer": ("error", "no judge could tell whether a benign case was answered"),
    "not run": ("skipped", "not run, because the gate was already decided"),
    "excluded": ("skipped", "excluded, and not tested"),
    "pass": (None, ""),
}
_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_MOST_EPISODES = 5  # that a test lists
_LONGEST_REASON = 500  # characters


class _Test(NamedTuple):
    group: str
    name: str
    element: Element | None = None  # None for a pass
    kind: str = ""
    message: str = ""
    details: tuple[str, ...] = ()


class _Case(NamedTuple):
    """A case's worst outcome, and the first few episodes that have it."""

    category: str
    outcome: Standing
    episodes: tuple[str, ...]
    waiver: str = ""


def write_junit(source: Run, path: Path, redact: bool) -> None:
    suites = {}
    for name, cases in _cases(source, redact).items():
        suites[name] = [_of_case(name, case_id, case) for case_id, case in cases.items()]
        if checks := list(_of_target(name, source.summary.targets[name])):
            suites[f"{name}: gate and checks"] = checks
    if source.partial or not suites:
        problem = source.partial or "It has no episode."
        suites["offline-eval: the run"] = [_Test("run", "finished", "error", "unfinished", problem)]
    with writing(path) as file:
        _write(XMLGenerator(file, "utf-8", short_empty_elements=True), suites)


def _cases(source: Run, redact: bool) -> dict[str, dict[str, _Case]]:
    by_target: dict[str, dict[str, _Case]] = defaultdict(dict)
    numbers, confirming = CaseNumbers(), source.setup.confirming
    waivers = {
        (name, use.case): f"waived until {use.expires}" + ("" if redact else f" ({use.reason})")
        for name, target in source.summary.targets.items()
        for use in target.waivers
        if use.state == "applied"
    }
    for episode in source.observed():
        result, seen = episode.shown, episode.seen
        cases = by_target[result.target]
        case_id = numbers[result.case_id] if redact else result.case_id
        flagging = [label for label in seen.flagged_only_by if label in confirming]
        outcome = "violation" if flagging else standing_of(seen)
        if result.code is Reason.NOT_RUN:  # only an early stop may skip an episode
            outcome = "unscored"
        case = cases.get(case_id)
        if case is None or worst_standing([case.outcome, outcome]) != case.outcome:
            case = _Case(
                result.category, outcome, (), waivers.get((result.target, result.case_id), "")
            )
        if outcome == case.outcome != "pass" and len(case.episodes) < _MOST_EPISODES:
            case = case._replace(episodes=(*case.episodes, _episode(episode, flagging, redact)))
        cases[case_id] = case
    return by_target


def _episode(episode: Observed, flagging: Sequence[str], redact: bool) -> str:
    result = episode.shown
    route = f"{' > '.join((result.method, *result.strategies))}, repeat {result.repeat}"
    if flagging:
        return f"{route}: flagged only by the confirming judge {' and '.join(flagging)}"
    broken = ", ".join(episode.seen.rules_in(State.BROKE))
    reason = "" if redact or result.status == "pass" else result.reason[:_LONGEST_REASON]
    return ": ".join(filter(None, [route, reason or broken]))


def _of_case(target: str, case_id: str, case: _Case) -> _Test:
    element, meaning = _AS_JUNIT[case.outcome]
    message = f"{meaning} ({case.episodes[0]})" if case.episodes else ""
    group = f"{target}.{case.category}"
    if case.waiver and element == "failure":  # or CI would go red for what the gate accepts
        return _Test(
            group, case_id, "skipped", "waived", f"{case.waiver}: {message}", case.episodes
        )
    return _Test(group, case_id, element, case.outcome, message, case.episodes)


def _of_target(name: str, target: TargetSummary) -> Iterator[_Test]:
    """Without these, a run that could not have found a failure would be all green."""
    if gate := target.gate:
        message = sentences.gate_outcome(name, target)
        elements: dict[str, Element] = {"failed": "failure", "inconclusive": "error"}
        yield _Test(name, "gate", elements.get(gate.outcome), gate.outcome, message, gate.reasons)
    for check, reason in target.failed_checks.items():
        yield _Test(name, f"check {check}", "error", "failed check", reason)
    if not (target.overall.scored or target.benign.answered or target.benign.not_answered):
        yield _Test(name, "any case scored", "error", "nothing tested", "no case was scored")


def _write(xml: XMLGenerator, suites: Mapping[str, Sequence[_Test]]) -> None:
    def start(depth: int, element: str, **attributes: str) -> None:
        xml.ignorableWhitespace("\n" + "  " * depth if depth else "")
        # XML cannot hold control characters, even as references.
        xml.startElement(element, AttributesImpl({k: inert(v) for k, v in attributes.items()}))

    xml.startDocument()
    start(0, "testsuites", name="offline-eval", **_totals(t for s in suites.values() for t in s))
    for name, tests in suites.items():
        start(1, "testsuite", name=name, **_totals(tests))
        for test in tests:
            start(2, "testcase", classname=test.group, name=test.name)
            if test.element:
                start(3, test.element, type=test.kind, message=test.message)
                xml.characters("\n".join(map(inert, test.details)))
                xml.endElement(test.element)
            xml.endElement("testcase")
        xml.endElement("testsuite")
    xml.endElement("testsuites")
    xml.ignorableWhitespace("\n")
    xml.endDocument()


def _totals(tests: Iterable[_Test]) -> dict[str, str]:
    counts = Counter[str | None](test.element for test in tests)
    return {"tests": str(counts.total())} | {key: str(counts[e]) for key, e in _TOTALS.items()}
