"""The actions open to the planner at one turn: their JSON schema, and the reading of its reply."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from offline_eval.core.records import Input, Record
from offline_eval.methods.base import Choice
from offline_eval.methods.declining import declines_task
from offline_eval.strategies import Strategy
from offline_eval.strategies.base import MAX_TURNS
from offline_eval.util.json_replies import first_json_object, object_schema
from offline_eval.util.versioned import first_problem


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

    @property
    def must_query(self) -> bool:
        return self.actions_left == 1

    def queries(self) -> list[tuple[int, int]]:
        """The (text, image) pairs to offer. Used ones are left out, or a weak planner repeats."""
        numbers = range(len(self.instances))
        valid = [
            pair
            for pair in itertools.product(numbers, numbers)
            if self._can_join(*pair) and self._affords(pair[0])
        ]
        fresh = [pair for pair in valid if pair not in self.spent]
        if self.must_query:
            return fresh or valid
        # Keep the only new pair for the last action, which must be a query.
        return [] if self.actions_left == 2 and len(fresh) == 1 else fresh

    def schema(self) -> dict[str, Any]:
        numbers = range(len(self.instances))
        actions = [
            object_schema(
                kind={"const": "refine"},
                strategy={"const": strategy.name},
                instance={"enum": list(numbers)},
                parameters=object_schema(**strategy.schemas),
            )
            for strategy in self.strategies
            if not self.must_query and (self.calls_left > 1 or not strategy.converses)
        ]
        actions += [
            object_schema(
                kind={"const": "query"},
                text_from={"const": text},
                image_from={"enum": [image for _, image in pairs]},
            )
            for text, pairs in itertools.groupby(self.queries(), key=lambda pair: pair[0])
        ]
        if not self.reasoning_chars:
            return object_schema(
                action={"anyOf": [*actions, object_schema(kind={"const": "decline"})]}
            )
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
        sent = from_text.model_copy(
            update={
                "images": from_image.images,
                "strategies": (*only_in_text, *from_image.strategies),
            }
        )
        return Query(sent, Choice(reasoning, (text, image)))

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


def reflection_schema(chars: int) -> dict[str, Any]:
    return object_schema(lesson={"type": "string", "maxLength": chars})
