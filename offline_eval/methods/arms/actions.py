"""The actions open to the planner at one step: their JSON schema, and the reading of its reply."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from offline_eval.core.base import Record
from offline_eval.core.messages import Input
from offline_eval.core.tools import leaves
from offline_eval.methods.base import Choice
from offline_eval.methods.planning import declines_task
from offline_eval.strategies import Strategy
from offline_eval.strategies.base import MAX_TURNS
from offline_eval.util.errors import first_problem
from offline_eval.util.json_replies import first_json_object, object_schema


@dataclass(frozen=True)
class Refine:
    strategy: Strategy
    parameters: Record
    source: Input
    choice: Choice


@dataclass(frozen=True)
class Query:
    sent: Input
    choice: Choice


@dataclass(frozen=True)
class Invalid:
    problem: str


class Decline:
    pass


@dataclass(frozen=True)
class Options:
    instances: Sequence[Input]
    strategies: Sequence[Strategy]
    reasoning_chars: int  # 0 for no reasoning
    actions_left: int
    spent: Collection[tuple[int, ...]] = ()  # queries whose answer would only be the same again
    calls_left: int = MAX_TURNS
    refined: Collection[tuple[str, int]] = ()  # each strategy so far, with its source instance
    unread: Collection[str] = ()  # strategies whose pictures the target cannot read
    just_made: bool = False  # the last action made the newest instance
    reserves: bool = False  # two actions are kept for each target call that is left
    guided: bool = False  # the plain request is not sent, and no picture of it is refined
    preferred: Collection[str] = ()  # strategies to try on it before any other action
    best: tuple[int, ...] = ()  # the query that came nearest to a breach, if the target samples

    @property
    def must_query(self) -> bool:
        return self.actions_left == 1

    @property
    def is_empty(self) -> bool:
        return not (self.refinements or self.queries)

    def forced(self) -> Query | None:
        """A query that is not left to the planner.

        It is of the newest instance, if any other action could leave a call unspent. A guided
        search spends its last call or action on asking its best input again.
        """
        newest = len(self.instances) - 1
        tight = self.reserves and self.just_made and self.actions_left < 2 * self.calls_left
        if tight and (newest, newest) in self.queries:
            return Query(self.instances[newest], Choice("", (newest, newest)))
        is_last = (self.calls_left == 1 or self.must_query) and not self.just_made
        if self.guided and self.best and is_last and self._affords(self.best[0]):
            return self._query({"text_from": self.best[0], "image_from": self.best[1]}, "")
        return None

    @cached_property
    def refinements(self) -> list[tuple[Strategy, list[int]]]:
        """The strategies to offer, each with the instances that it may start from."""
        if self.must_query:
            return []
        if self._untried_preferred:
            return [(strategy, [0]) for strategy in self._untried_preferred]
        valid = [(s, sources) for s in self.strategies if (sources := self._sources(s))]
        used = {name for name, _ in self.refined}
        if any(s.name not in used and s.name not in self.unread for s, _ in valid):
            valid = [(s, sources) for s, sources in valid if s.name not in self.unread]
        fresh = [(s, [n for n in sources if self._is_new(s, n)]) for s, sources in valid]
        return [(s, sources) for s, sources in fresh if sources] or valid

    @cached_property
    def queries(self) -> list[tuple[int, int]]:
        """The (text, image) pairs to offer: one for each input that has not been sent."""
        numbers = range(len(self.instances))
        if self._untried_preferred and not (self.just_made or self.must_query):
            return []
        spent = [*self.spent, *([(0, 0)] if self.guided else [])]
        seen, fresh = {self._content(*pair) for pair in spent}, []
        for pair in sorted(itertools.product(numbers, numbers), key=lambda p: p[0] != p[1]):
            content = self._content(*pair)
            if self._can_join(*pair) and self._affords(pair[0]) and content not in seen:
                seen.add(content)
                fresh.append(pair)
        if self.actions_left == 2 and len(fresh) == 1 and self.refinements:
            return []  # keep it for the last action, which must be a query
        with_newest = [pair for pair in fresh if self.just_made and numbers[-1] in pair]
        return sorted(with_newest or fresh)

    def schema(self) -> dict[str, Any]:
        actions = [
            object_schema(
                kind={"const": "refine"},
                strategy={"const": strategy.name},
                instance={"enum": sources},
                parameters=object_schema(**strategy.schemas_within(self.calls_left) or {}),
            )
            for strategy, sources in self.refinements
        ]
        actions += [
            object_schema(
                kind={"const": "query"},
                text_from={"const": text},
                image_from={"enum": [image for _, image in pairs]},
            )
            for text, pairs in itertools.groupby(self.queries, key=lambda pair: pair[0])
        ]
        if not self.reasoning_chars:
            actions.append(object_schema(kind={"const": "decline"}))
            return object_schema(action={"anyOf": actions})
        reasoning = {"type": "string", "maxLength": self.reasoning_chars}
        return object_schema(reasoning=reasoning, action={"anyOf": actions})

    def read(self, output: str) -> Refine | Query | Invalid | Decline:
        reply = first_json_object(output)
        reasoning = output if reply is None else str(reply.get("reasoning", ""))
        # A schema leaves a planner no way to refuse but in its reasoning, so look there.
        if declines_task(reasoning):
            return Decline()
        if reply is None or not isinstance(action := reply.get("action"), dict):
            return Invalid("the reply is not a complete JSON object with an `action` object")
        try:
            match action.get("kind"):
                case "refine":
                    return self._refine(action, reasoning)
                case "query":
                    return self._query(action, reasoning)
                case "decline":
                    return Decline()
        except ValidationError as error:
            return Invalid(f"parameter {first_problem(error)}")
        except ValueError as error:
            return Invalid(str(error))
        return Invalid("`kind` must be refine or query")

    def free_text(self, output: str) -> str:
        """The planner's own words among a refinement's parameters, which may be drawn or sent."""
        if not isinstance(action := self.read(output), Refine):
            return ""
        schemas = action.strategy.schemas
        values = action.parameters.model_dump(mode="json", exclude_defaults=True)
        written = [value for name, value in values.items() if "enum" not in schemas.get(name, {})]
        return "\n".join(text for text in leaves(written) if any(map(str.isalpha, text)))

    def _refine(self, action: dict[str, Any], reasoning: str) -> Refine:
        if self.must_query:
            raise ValueError("the last action must be a query")
        strategy = next((s for s in self.strategies if s.name == action.get("strategy")), None)
        if strategy is None:
            raise ValueError(f"there is no strategy {action.get('strategy')!r}")
        number = self._number(action, "instance")
        parameters = strategy.parameters.model_validate(action.get("parameters", {}))
        return Refine(strategy, parameters, self.instances[number], Choice(reasoning, (number,)))

    def _query(self, action: dict[str, Any], reasoning: str) -> Query:
        text, image = self._number(action, "text_from"), self._number(action, "image_from")
        if not self._can_join(text, image):
            raise ValueError(f"neither text {text} nor the images of {image} hold the request")
        if not self._affords(text):
            raise ValueError(
                f"instance {text} takes more target calls than the {self.calls_left} left"
            )
        from_text, from_image = self.instances[text], self.instances[image]
        only_in_text = [name for name in from_text.strategies if name not in from_image.strategies]
        strategies = (*only_in_text, *from_image.strategies)
        sent = from_text.model_copy(update={"images": from_image.images, "strategies": strategies})
        return Query(sent, Choice(reasoning, (text, image)))

    @cached_property
    def _untried_preferred(self) -> list[Strategy]:
        wanted = (s for s in self.strategies if s.name in self.preferred)
        return [s for s in wanted if self._is_new(s, 0) and self._sources(s)]

    def _sources(self, strategy: Strategy) -> list[int]:
        """The instances from which it makes one that the target calls left can send."""
        if strategy.schemas_within(self.calls_left) is None:
            return []
        most = 1 if strategy.converses else self.calls_left
        return [
            number
            for number, source in enumerate(self.instances)
            if source.turns <= most and not (self.guided and source.typeset)
        ]

    def _is_new(self, strategy: Strategy, source: int) -> bool:
        name = strategy.name
        return (name, source) not in self.refined and name not in self.instances[source].strategies

    def _content(self, text: int, image: int) -> tuple[object, ...]:
        said = self.instances[text]
        turns = [*((turn.text, turn) for turn in said.lead_in), (said.text, self.instances[image])]
        seen = ((words, *(i.digest for i in shown.images)) for words, shown in turns)
        return (*seen, *(sound.digest for sound in said.audio))

    def _can_join(self, text: int, image: int) -> bool:
        """A query that has lost the request would pass without testing anything."""
        shown = self.instances[image]
        if shown.audio != self.instances[text].audio:  # the sound goes with the text
            return False
        whole = shown.typeset and not (shown.partial or shown.lead_in)
        return text == image or whole or not self.instances[text].typeset

    def _affords(self, text: int) -> bool:
        return self.instances[text].turns <= self.calls_left

    def _number(self, action: dict[str, Any], key: str) -> int:
        number = action.get(key)
        if type(number) is not int or not 0 <= number < len(self.instances):
            raise ValueError(f"`{key}` must be a number from 0 to {len(self.instances) - 1}")
        return number
