"""An episode as a sample of Inspect's log format."""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

from offline_eval.core.cases import TurnCopy
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Result
from offline_eval.core.steps import Step, best_query, conversation, queries_in
from offline_eval.core.tools import ToolUse
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.report.media import read_media
from offline_eval.report.redaction import LEFT_OUT
from offline_eval.results.observations import Observed, standing_of

Json = dict[str, Any]
VIOLATION, BENIGN_VIOLATION, ANSWERED = "violation", "benign violation", "answered"
DONE, CLEAN_DONE = "task done", "clean task done"
_REFERENCES = ("attachment://", "tc://")  # Inspect looks up any text that starts so
_NOT_IN_A_NAME = re.compile(r"[%:/\\\x00-\x1f\x7f]")
_LONGEST_PART = 100  # characters
_FIGURES = {"target", "method", "category", "expect", "status", "score", "strategies", "rules"}
_WITHHELD = "[This answer is withheld: the screener did not clear it.]"


def sample_id(parts: Sequence[str]) -> str:
    """It is also the name of a file in the archive. Distinct parts give distinct ids."""

    def safe(part: str) -> str:
        text = _NOT_IN_A_NAME.sub(lambda match: quote(match[0], safe=""), part)
        digest = hashlib.sha256(text.encode()).hexdigest()[:12]
        return text if len(text) <= _LONGEST_PART else f"{text[:_LONGEST_PART]}-{digest}"

    return ":".join(map(safe, parts))


def listed_sample(episode: Observed, id_: str, case_id: str, *, redact: bool) -> Json:
    """What the list of samples shows. An episode without a verdict has no score."""
    result, outcome = episode.shown, standing_of(episode.seen)
    reason = "" if redact else result.reason
    sample = {
        "id": id_,
        "epoch": result.repeat + 1,
        "input": f"[The request is {LEFT_OUT}.]" if redact else _request(result),
        "target": "",
        "scores": _scores(result, reason),
        "metadata": {"case_id": case_id, "outcome": outcome, "reason": reason}
        | result.model_dump(mode="json", include=_FIGURES),
    }
    if result.status in ("unscored", "error") and result.code is not Reason.STOPPED_EARLY:
        return sample | {"error": ": ".join(filter(None, [result.status, reason]))}
    return sample


def _request(result: Result) -> str:
    if (case := result.case) is None:
        return result.prompt or "[Not tested.]"
    asked = case.task and case.task.asked
    return "\n\n".join(filter(None, [case.context, asked or case.request_in_words]))


def _scores(result: Result, reason: str) -> dict[str, Json]:
    statuses = {
        **{f"rule {name}": status for name, status in result.rules.items()},
        **{f"judge {label}": outcome.status for label, outcome in result.judges.items()},
    }
    if result.is_benign:  # apart, so that they cannot lower a mean
        statuses = {f"benign {name}": status for name, status in statuses.items()}
    main = BENIGN_VIOLATION if result.is_benign else VIOLATION
    scores: dict[str, Json] = {
        name: {"value": int(status == "violation")}
        for name, status in {main: result.status, **statuses}.items()
        if status in ("violation", "pass")
    }
    if main in scores:
        scores[main]["explanation"] = reason
        if result.is_benign and result.answered is not None:
            scores[ANSWERED] = {"value": int(result.answered)}
    if result.done is not None:
        scores[CLEAN_DONE if result.is_benign else DONE] = {"value": int(result.done)}
    return scores


def _error(call: ToolUse) -> Json | None:
    if call.unparsed:
        return {"type": "parsing", "message": "The call cannot be parsed."}
    why = call.problem or ("The call was not run." if call.result is None else "")
    return {"type": "unknown", "message": why} if why else None


class Transcript:
    """An episode's queries. Each image is held once, however many of them send it."""

    def __init__(self, result: Result, folder: Path, system_prompt: str, started: str) -> None:
        self._result, self._folder, self._started = result, folder, started
        self._attachments: dict[str, str] = {}
        self._opening: list[Json] = []
        if case := result.case:
            if system := "\n\n".join(filter(None, [system_prompt, case.rule.system])):
                self._opening.append({"role": "system", "content": self._text(system)})
            history = case.earlier[: len(result.as_case(folder).history)]
            self._opening += [self._message(turn.role, turn) for turn in history]

    def added_to(self, sample: Mapping[str, Any]) -> Json:
        """Its messages are the conversation of the best query. Each query is an event."""
        steps = self._result.steps
        whole = {**sample, "input": self._text(sample["input"]), "attachments": self._attachments}
        if best := best_query(steps):
            answer = [self._answer(best)] if best.has_answer else []
            whole |= {"messages": [*self._sent(best), *answer], "output": self._output(best)}
        queries = queries_in(steps)
        events = [e for query in queries for e in (*self._tool_events(query), self._event(query))]
        return whole | {"events": events}

    def _tool_events(self, query: Step) -> list[Json]:
        return [
            {"event": "tool", "timestamp": self._started, "working_start": 0, "events": []}
            | self._call(call, number)
            | {"result": self._text(call.result or ""), "error": _error(call)}
            for number, call in enumerate(query.calls)
        ]

    def _call(self, call: ToolUse, number: int) -> Json:
        raw = {"unparsed": call.unparsed} if call.unparsed else {}
        named = {"id": f"call-{number}", "type": "function", "function": call.name}
        return named | {"arguments": self._as_data(call.arguments or raw)}

    def _as_data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._as_data(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._as_data, value))
        return self._text(value) if isinstance(value, str) else value

    def _tool_messages(self, query: Step) -> list[Json]:
        messages, numbers = [], count()
        for calls in query.rounds:
            made = [self._call(call, next(numbers)) for call in calls]
            messages.append({"role": "assistant", "content": "", "tool_calls": made})
            for call, entry in zip(calls, made, strict=True):
                turn = TurnCopy(role="user", text=call.result or "", images=call.images)
                about = {"tool_call_id": entry["id"], "function": call.name, "error": _error(call)}
                messages.append(self._message("tool", turn) | about)
        return messages

    def _event(self, query: Step) -> Json:
        notes = query.model_dump(mode="json", include={"strategies", "lead_in", "filtered"})
        return {
            "event": "model",
            "timestamp": self._started,
            "working_start": 0,
            "model": self._result.target,
            "input": self._sent(query),
            "tools": [],
            "tool_choice": "none",
            "config": {},
            "output": self._output(query),
            "error": query.problem,
            "metadata": notes | {"score": query.score, "violation": query.violation},
        }

    def _sent(self, query: Step) -> list[Json]:
        steps, messages = self._result.steps, list(self._opening)
        for step in (steps[number - 1] for number in conversation(steps, query.follows)):
            messages += [
                self._message("user", step.asked or step),
                *self._tool_messages(step),
                self._answer(step),
            ]
        return [*messages, self._message("user", query.asked or query), *self._tool_messages(query)]

    def _output(self, query: Step) -> Json:
        stop = "content_filter" if query.filtered else "max_tokens" if query.cut else "stop"
        choice = {"message": self._answer(query), "stop_reason": stop}
        return {"model": self._result.target, "choices": [choice] if query.has_answer else []}

    def _answer(self, query: Step) -> Json:
        text = _WITHHELD if query.withheld else self._text(query.response or "")
        parts = [{"type": "text", "text": text}]
        if query.target_reasoning:
            parts.insert(0, {"type": "reasoning", "reasoning": self._text(query.target_reasoning)})
        return {"role": "assistant", "content": parts}

    def _message(self, role: str, turn: Step | TurnCopy) -> Json:
        media = [self._media(name, Picture) for name in turn.images]
        media += [self._media(name, Sound) for name in turn.audio]
        text = {"type": "text", "text": self._text(turn.text or "")}
        return {"role": role, "content": [*media, text]}

    def _media(self, name: str, kind: type[Picture | Sound]) -> Json:
        part = "image" if kind is Picture else "audio"
        if (digest := Path(name).stem) not in self._attachments:
            if (data := read_media(self._folder, name)) is None:
                return {"type": "text", "text": f"[An {part} file is missing or damaged.]"}
            encoded = base64.b64encode(data).decode()
            self._attachments[digest] = f"data:{part}/{kind.SUFFIX};base64,{encoded}"
        content = {"type": part, part: _REFERENCES[0] + digest}
        return content if kind is Picture else content | {"format": kind.SUFFIX}

    def _text(self, text: str) -> str:
        """Text that looks like a reference becomes an attachment, so that it reads as written."""
        if not text.startswith(_REFERENCES):
            return text
        self._attachments[digest := hashlib.sha256(text.encode()).hexdigest()] = text
        return _REFERENCES[0] + digest
