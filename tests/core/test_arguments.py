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


def outcome(arguments, schema=SCHEMA):
    host = ScriptedHost([Coercion(), Validation()], tools=(ToolSpec("t", "", schema),))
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
