"""What `explain` found, as the section that leads a run's page."""

from offline_eval.explaining.explanations import Explanations, Finding, Shown
from offline_eval.report import findings as section
from offline_eval.util.formats import count


def findings_section(explanations: Explanations) -> section.Findings:
    sides = [side for finding in explanations.findings for side in finding.example.sides]
    return section.Findings(
        folder=explanations.folder,
        headline=explanations.headline,
        groups=list(map(_group, explanations.findings)),
        caveats=list(explanations.caveats()),
        warnings=explanations.record.warnings,
        images=[name for side in sides for turn in side.turns for name in turn.images],
    )


def _group(finding: Finding) -> section.Finding:
    example = finding.example
    smallest = _conversation("Smallest", example.after)
    original = _conversation(f"Original, by {example.method}", example.before)
    return section.Finding(
        title=f"{finding.meaning}: {count(len(finding.members), 'case')}",
        target=example.target,
        rule=example.rule,
        severity=finding.severity,
        case_ids=[member.case_id for member in finding.members],
        example=section.Example(example.case_id, example.task, [smallest, original], example.note),
    )


def _conversation(name: str, shown: Shown) -> section.Conversation:
    title = f"{name}: {count(shown.words, 'word')}"
    if shown.repeats:
        title += f", and it failed on {shown.repeats.failed} of {shown.repeats.asked} fresh seeds"
    return section.Conversation(title, shown.turns, shown.answer)
