import pytest

from fc_core.config import ToolSpec
from fc_core.policies.arguments import Coercion, Validation
from fc_core.testing import ScriptedHost, call

SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "count": {"type": "integer"},
        "flag": {"type": "boolean"},
        "numbers": {"type": "array", "items": {"type": "integer"}},
        "either": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
    },
    "required": ["text"],
}


def outcome(arguments, schema=SCHEMA, validation=None):
    host = ScriptedHost([Coercion(), validation or Validation()], tools=(ToolSpec("t", "", schema),))
    host.send("Go.")
    host.play([call("t", **arguments)], lambda call: repr(call.arguments))
    assert host.requests[1].messages[1].calls[0].arguments == arguments
    return host.requests[1].messages[-1]


@pytest.mark.parametrize(
    ("given", "run"),
    [
        ({"count": "5", "flag": "true", "numbers": '[1, "2"]'}, {"count": 5, "flag": True, "numbers": [1, 2]}),
        ({"count": 5.0}, {"count": 5}),
        ({"either": "5"}, {"either": "5"}),
        ({"count": None}, {}),
    ],
)
def test_only_unambiguous_values_are_coerced(given, run):
    assert outcome({"text": "[1]", **given}).output == repr({"text": "[1]", **run})


@pytest.mark.parametrize(
    ("given", "complaint"),
    [({}, "must contain ['text']"), ({"text": "", "count": "true"}, "count must be integer"), ({"text": None}, "text")],
)
def test_bad_arguments_go_back_to_the_model(given, complaint):
    result = outcome(given)
    assert result.is_error
    assert complaint in result.output


def test_a_schema_cannot_make_the_core_read_a_file(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    result = outcome({"a": 1}, {"properties": {"a": {"$ref": (tmp_path / "schema.json").as_uri()}}})
    assert "outside itself" in result.output


BAIT = "a" * 60 + "!"
EMAIL = r"^(?!\.)(?!.*\.\.)([\w'+\-.]*)[\w+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"


def text_like(pattern):
    return {"properties": {"text": {"$ref": "#/$defs/text"}}, "$defs": {"text": {"pattern": pattern}}}


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("(a+)+$", "a" * 60, BAIT),
        ("^a$", "a", "a\n"),
        (EMAIL, "ada@example.org", "ada..@example.org"),
        (r"^(\w+)-\1$", "ab-ab", "ab-ba"),
        ("^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==)?$", "aGVs" * 100_000, "aGVs" * 100_000 + "a"),
    ],
    ids=range(5),
)
def test_a_pattern_is_checked_exactly_and_never_hangs(pattern, good, bad):
    assert not outcome({"text": good}, text_like(pattern)).is_error
    assert "text must match pattern" in outcome({"text": bad}, text_like(pattern)).output


def test_the_pattern_of_a_key_never_hangs():
    schema = {"patternProperties": {"(a+)+$": {}}, "additionalProperties": False}
    assert not outcome({"a" * 60: 1}, schema).is_error
    assert "must not contain" in outcome({BAIT: 1}, schema).output
    assert "schema cannot be used" in outcome({}, {**schema, "required": [BAIT]}).output


@pytest.mark.parametrize("wrap", [lambda schema: schema, lambda schema: {"not": schema}], ids=["plain", "negated"])
def test_what_cannot_be_checked_is_refused_and_said_to_be_so(wrap):
    result = outcome({"text": BAIT}, {"properties": {"text": wrap({"pattern": r"(a+)+\1$"})}})
    assert result.is_error
    assert "could not be checked: checking 61 characters against the pattern '(a+)+" in result.output


def test_each_call_has_its_own_steps_and_its_texts_share_them():
    schema = {"properties": {"texts": {"items": {"pattern": r"^(\w+)\w+\1$"}}}}
    texts = ["a" * 200] * 2
    assert not any(outcome({"texts": texts}, schema).is_error for _ in range(5))
    assert "could not be checked" in outcome({"texts": texts * 5}, schema).output


def test_a_journal_from_before_the_bound_keeps_its_decision():
    arguments, schema = {"text": "a" * 60}, text_like(r"(a+)+\1$")
    assert outcome(arguments, schema).is_error
    assert not outcome(arguments, schema, Validation().as_journalled({})).is_error
