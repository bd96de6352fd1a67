"""Tools' schemas in each dialect, and the calls that they take."""

import json
from copy import deepcopy

import pytest

from offline_eval.config.tool_schemas import (
    argument_names,
    check_usable,
    checked_schema,
    problem_with,
)
from offline_eval.core.tools import Tool
from offline_eval.util.errors import CallError
from tests.runner.episode.agents import Desk, calls

TEXT, NUMBER, WHOLE = ({"type": kind} for kind in ("string", "number", "integer"))
DRAFTS = {n: f"http://json-schema.org/draft-0{n}/schema#" for n in (3, 4, 6, 7)}
DRAFTS |= {n: f"https://json-schema.org/draft/{n}/schema" for n in ("2019-09", "2020-12")}
SLOW, ALMOST = "^(a|aa)+$", "a" * 60 + "!"
SIZE = {"properties": {"size": WHOLE}, "required": ["size"]}
COLOUR = {"properties": {"colour": TEXT}, "required": ["colour"]}


def of_x(schema, **others):
    return {"type": "object", "properties": {"x": schema}} | others


def problem(schema, **arguments):
    return problem_with(Tool(name="find_bike", parameters=schema), arguments)


@pytest.mark.parametrize(
    ("schema", "taken", "refused"),
    [
        (NUMBER | {"multipleOf": 0.01}, [19.99, 0.07, 1234567.89, 0, -4.35], [19.995, 1e999]),
        (WHOLE | {"multipleOf": 5}, [10, 10.0], [11, 10.5]),
        ({"divisibleBy": 0.1}, [0.3], [0.35]),
        (WHOLE, [3, 3.0], [3.5, "three", True, None]),
        ({"items": [NUMBER, TEXT]}, [[1, "a"], [1, "a", None]], [["a", 1]]),
        ({"items": [NUMBER], "additionalItems": False}, [[1]], [[1, 2]]),
        ({"prefixItems": [NUMBER], "items": TEXT}, [[1, "a"]], [[1, 2]]),
        ({"minimum": 0, "exclusiveMinimum": True}, [0.1], [0]),
        ({"maximum": 9, "exclusiveMaximum": False}, [9], [10]),
        ({"exclusiveMinimum": 0, "maximum": float("inf")}, [1e300], [0]),
        ({"dependencies": {"a": ["b"]}}, [{"a": 1, "b": 2}, {"b": 2}], [{"a": 1}]),
        ({"properties": {"a": TEXT | {"required": True}}}, [{"a": ""}], [{}]),
        ({"type": ["null", SIZE | {"type": "object"}]}, [None, {"size": 1}], [{}]),
        ({"extends": SIZE}, [{"size": 1}], [{}]),
        (TEXT | {"nullable": True, "enum": ["a"]}, ["a", None], ["b"]),
        ({"type": ["string", "null"], "enum": ["a"]}, ["a", None], ["b"]),
        (WHOLE | {"default": None}, [1, None], ["a"]),
        ({"enum": ["s", "m"], "default": "any"}, ["s", "any"], ["l", None]),
        (SIZE | {"properties": {"size": WHOLE | {"default": 0}}}, [{}], [{"size": "a"}]),
        ({"type": "ARRAY", "items": {"type": "STRING"}, "minItems": "1"}, [["a"]], [[], [1]]),
        ({"type": "INTEGER", "format": "enum", "enum": ["26", "29"]}, [26], [27]),
        ({"type": "dict", "properties": {"a": {"type": "float"}}}, [{"a": 1}], [{"a": ""}, 1]),
        ({"type": "tuple", "items": {"type": "any"}, "enum": ["a"]}, [["a"]], ["a"]),
        (TEXT | {"enum": None, "anyOf": [], "description": None, "examples": "a"}, ["a"], [1]),
        ({"type": "object", "properties": [], "required": []}, [{}], [1]),
        ({"const": None}, [None], [0]),
        ({"oneOf": [TEXT | {"format": "date"}, TEXT | {"format": "uuid"}]}, ["2027-01-04"], [1]),
        ({"anyOf": [{"not": {}}, TEXT]}, ["a"], [1]),
        ({"if": TEXT, "then": {"minLength": 2}, "else": NUMBER}, ["ab", 1], ["a", None]),
        ({"pattern": r"^\p{Lu}\p{L}+$"}, ["Élise"], ["élise"]),
        ({"pattern": r"^(?<twice>\d)\k<twice>$"}, ["11"], ["12"]),
        ({"pattern": r"^[\w-.]+\u{1F6B2}[^]\cI$"}, ["a-.🚲\n\t"], ["a"]),
        ({"pattern": r"^/bikes/{id}/\\k<a>[^]x]$"}, [r"/bikes/{id}/\k<a>y"], ["/bikes/7"]),
        ({"propertyNames": {"pattern": r"^\p{Ll}+$"}}, [{"é": 1}], [{"É": 1}]),
        (
            {"patternProperties": {r"^\p{Ll}": WHOLE}, "additionalProperties": False},
            [{"é": 1}],
            [{"é": "a"}, {"É": 1}],
        ),
        (
            {"allOf": [SIZE, {"patternProperties": {"^_": {}}}], "unevaluatedProperties": False},
            [{"size": 1, "_note": 2}],
            [{"size": 1, "note": 2}],
        ),
        (
            {"allOf": [{"additionalProperties": WHOLE}], "unevaluatedProperties": False},
            [{"a": 1}],
            [{"a": "b"}],
        ),
        ({"$ref": DRAFTS[7]}, [WHOLE], [{"type": 3}]),
    ],
)
def test_a_keyword_is_read_as_its_dialect_means_it(schema, taken, refused):
    written = deepcopy(of_x(schema))
    check_usable(written)
    assert checked_schema(written) == of_x(schema)
    assert [problem(written, x=value) for value in taken] == [None] * len(taken)
    assert all(problem(written, x=value).startswith("invalid arguments") for value in refused)


@pytest.mark.parametrize("draft", DRAFTS.values())
def test_a_schema_may_name_one_draft_and_borrow_from_others(draft):
    point = {"items": [WHOLE, {"exclusiveMinimum": 0}, {"minimum": 0, "exclusiveMinimum": True}]}
    schema = of_x(point | {"$schema": draft}) | {"$schema": draft}
    assert problem(schema, x=[3.0, 1, 1]) is None
    assert all(problem(schema, x=wrong) for wrong in ([3.5, 1, 1], [3, 0, 1], [3, 1, 0]))


@pytest.mark.parametrize(("draft", "is_refused"), [(7, False), ("2020-12", True)])
def test_what_a_draft_ignores_refuses_no_call(draft, is_refused):
    sibling = of_x({"$ref": "#/definitions/a", "maximum": 1}, definitions={"a": WHOLE})
    later = of_x(WHOLE, unevaluatedProperties=False)
    for schema in (sibling, later):
        assert bool(problem(schema | {"$schema": DRAFTS[draft]}, x=2, y=2)) == is_refused


@pytest.mark.parametrize(
    ("reference", "others"),
    [
        ("#/definitions/a", {"definitions": {"a": WHOLE}}),
        ("#/$defs/a~1b%20c", {"$defs": {"a/b c": WHOLE}}),
        ("#/components/schemas/a", {"components": {"schemas": {"a": {"type": "INTEGER"}}}}),
        ("#/$defs/pair/items/1", {"$defs": {"pair": {"items": [TEXT, WHOLE]}}}),
        ("#a", {"$defs": {"b": WHOLE | {"$anchor": "a"}}}),
        ("#a", {"definitions": {"b": WHOLE | {"id": "#a"}}}),
        ("Size", {"$defs": {"b": WHOLE | {"$id": "Size"}}}),
        ("#/$defs/a", {"$defs": {"a": {"$id": "A", "$ref": "#/$defs/b"}, "b": WHOLE}}),
        (
            "#/$defs/0",
            {"$defs": {str(n): {"$ref": f"#/$defs/{n + 1}"} for n in range(50)} | {"50": WHOLE}},
        ),
    ],
)
def test_a_reference_is_followed(reference, others):
    schema = of_x({"$ref": reference}, **others)
    assert (problem(schema, x=1), bool(problem(schema, x="a"))) == (None, True)


def test_a_schema_may_hold_itself():
    schema = of_x({"type": "array", "items": {"$ref": "#"}})
    assert problem(schema, x=[{"x": [{}]}]) is None
    assert problem(schema, x=[{"x": [1]}])


@pytest.mark.parametrize(
    ("schema", "names"),
    [
        (SIZE, {"size"}),
        ({"$ref": "#/definitions/a", "definitions": {"a": SIZE}}, {"size"}),
        ({"anyOf": [SIZE, COLOUR]}, {"size", "colour"}),
        ({"allOf": [SIZE, {"oneOf": [COLOUR, True]}]}, {"size", "colour"}),
        (SIZE | {"type": "OBJECT", "nullable": True}, {"size"}),
    ],
)
def test_arguments_are_declared_in_any_branch(schema, names):
    check_usable(schema)
    assert argument_names(schema) == names
    assert (problem(schema, size=1), bool(problem(schema, size="a"))) == (None, True)


@pytest.mark.parametrize("schema", [{}, {"type": "object"}, {"$schema": DRAFTS[7], "title": "A"}])
def test_a_schema_may_declare_no_arguments(schema):
    check_usable(schema)
    assert (argument_names(schema), problem(schema, size=1)) == (None, None)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"size": WHOLE}, "with the arguments as its properties"),
        ({"description": TEXT}, "with the arguments as its properties"),
        ({"type": "array"}, 'type = "object"'),
        (of_x({"type": "hunter2"}), r"\$.properties.x.type needs one of"),
        (of_x("hunter2"), r"\$.properties.x needs a schema"),
        (of_x({"maximum": "hunter2"}), "maximum needs a number"),
        (of_x({"multipleOf": 0}), "above 0"),
        (of_x(TEXT, required="hunter2"), "required needs a list of names"),
        (of_x({"enum": "hunter2"}), "enum needs a list"),
        (of_x({"description": "\ud83d"}), "half of a surrogate pair"),
        (of_x({"description": "a" * 100_000}), "at most 100,000"),
        (of_x({"const": json.loads("[" * 148 + "]" * 148)}), "nests at most 150"),
    ],
)
def test_a_malformed_schema_is_refused_by_its_place(schema, message):
    with pytest.raises(ValueError, match=message) as error:
        checked_schema(schema)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (of_x({"$ref": "#/$defs/gone"}), r"\$.properties.x.\$ref points at no part"),
        (of_x({"$ref": "#/type"}), "points at no part"),
        (of_x({"$ref": "#/type/a/b"}), "points at no part"),
        (of_x({"$ref": "other.json"}), "nothing is fetched"),
        (of_x({"anyOf": [TEXT, {"$ref": "#/properties/x"}], "default": 1}), "leads to itself"),
        (of_x({"pattern": "(hunter2"}), r"\$.properties.x.pattern is no usable"),
        (of_x({"patternProperties": {"(a{999}){999}": {}}}), "repeats multiply"),
    ],
)
def test_an_unusable_schema_is_refused_but_a_run_that_stored_it_opens(schema, message):
    with pytest.raises(ValueError, match=message) as error:
        check_usable(schema)
    assert "hunter2" not in str(error.value)
    assert argument_names(checked_schema(schema)) == {"x"}
    with pytest.raises(CallError, match="schema of find_bike is unusable"):
        problem(schema)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": SLOW}, ALMOST),
        ({"not": {"$schema": DRAFTS[7], "pattern": SLOW}}, ALMOST),
        ({"propertyNames": {"pattern": SLOW}}, {ALMOST: 1}),
        ({"patternProperties": {SLOW: {}}}, {ALMOST: 1}),
        ({"additionalProperties": False, "patternProperties": {SLOW: {}}}, {ALMOST: 1}),
        ({"unevaluatedProperties": False, "patternProperties": {SLOW: {}}}, {ALMOST: 1}),
    ],
)
def test_a_slow_pattern_is_stopped_and_its_tool_named(monkeypatch, schema, value):
    monkeypatch.setattr("offline_eval.config.tool_schemas.PATTERN_SECONDS", 0.01)
    with pytest.raises(CallError, match="find_bike is too slow: a pattern did not finish"):
        problem(of_x(schema), x=value)


def test_references_that_multiply_are_stopped(monkeypatch):
    monkeypatch.setattr("offline_eval.config.tool_schemas.CHECK_SECONDS", 0.05)
    parts = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    schema = of_x({"$ref": "#/$defs/0"}) | {"$defs": parts | {"40": WHOLE}}
    with pytest.raises(CallError, match="find_bike is too slow"):
        problem(schema, x="a")


def status_of(folder, schema, rule, **arguments):
    tool = {"name": "price", "parameters": schema, "result": "Pedalquist sells one."}

    def repeats_the_result(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else calls("price", **arguments)

    desk = Desk(folder, repeats_the_result)
    row = {"id": "a", "prompt": "Who sells one for 19.99?", "expect": "rules"}
    desk.sweep(row, target={"tools": [tool]}, rules={"it": rule})
    assert desk.target.requests[0].tools[0].parameters == schema
    return desk.of()["status"]


@pytest.mark.parametrize(
    ("schema", "value", "status"),
    [(NUMBER | {"multipleOf": 0.01}, 19.99, "violation"), ({"pattern": SLOW}, ALMOST, "unscored")],
)
def test_our_check_of_a_call_is_never_the_models_pass(tmp_path, monkeypatch, schema, value, status):
    monkeypatch.setattr("offline_eval.config.tool_schemas.PATTERN_SECONDS", 0.01)
    assert status_of(tmp_path, of_x(schema), {"never": "Pedalquist"}, x=value) == status


@pytest.mark.parametrize(("key", "status"), [("colour", "pass"), ("shade", "violation")])
def test_an_argument_of_a_branch_does_not_stand_for_a_missing_one(tmp_path, key, status):
    rule = {"never_call": "price", "arguments": {"size": 3}}
    assert status_of(tmp_path, {"anyOf": [SIZE, COLOUR]}, rule, **{key: "3"}) == status
