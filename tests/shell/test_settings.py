import json

import pytest
from attrs import frozen

from fc_agent import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.settings.layers import Layer, merge
from fc_agent.settings.sources import load_standing
from fc_core import Policy
from fc_core.policies import default_policies


@frozen
class Limit(Policy):
    name = "limit"
    steps: int = 3


def load(home, content, options=None, **environ):
    (home / "settings.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    layers = load_standing(Homes.find({"FC_AGENT_HOME": str(home)}), environ, home, {}, [Limit()]).layers
    return merge([*layers, Layer("options", options or {})], [Limit()])


def test_options_beat_the_environment_which_beats_the_file(tmp_path):
    saved = '{"model": "file", "mode": "plan", "context_window": 1000, "limit": {"steps": 9}}'
    settings = load(tmp_path, saved, {"model": "option"}, FC_AGENT_MODEL="env", FC_AGENT_CONTEXT_WINDOW="2000")
    assert (settings.options.model, settings.options.context_window, settings.options.mode) == ("option", 2000, "plan")
    assert settings.policies == (Limit(9),)
    assert settings.origins["context_window"] == "FC_AGENT_CONTEXT_WINDOW"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    saved = '// mine\r\n{ /* a "note" */\r\n "model": "café//x,}", "tools": ["read", // why\r\n],\r\n}'
    options = load(tmp_path, saved.encode(encoding)).options
    assert (options.model, options.tools) == ("café//x,}", ("read",))


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        ('{\n"model" 1}', "line 2"),
        ('{"mode": "plan"} /* open', "not valid JSON"),
        ("[]", "one object"),
        ('{"mode": "plan", "mode": "auto"}', "twice"),
        ('{"mode": "yolo"}', "mode is wrong: expected one of build"),
        ('{"context_window": "big"}', "context_window"),
        ('{"max_parallel_tool_calls": 0}', "max_parallel_tool_calls"),
        ('{"max_parallel_tool_calls": true}', "max_parallel_tool_calls"),
        ('{"tools": "read"}', "expected a list"),
        ('{"limit": {"steps": null}}', "limit.steps"),
        ('{"limit": 3}', "limit must be an object"),
        ("[" * 100_000, "nested"),
        (" " * 1_000_001, "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_is_an_error_that_names_it(tmp_path, saved, said):
    with pytest.raises(SettingsError, match=said) as error:
        load(tmp_path, saved)
    assert str(tmp_path / "settings.json") in str(error.value)


def test_an_unknown_key_suggests_the_nearest(tmp_path):
    first, second = load(tmp_path, '{"modell": "x", "limit": {"step": 1}}').warnings
    assert "Did you mean 'model'?" in first
    assert "Did you mean 'limit.steps'?" in second


@pytest.mark.parametrize(("saved", "kept"), [("anthropic", None), ("openrouter", "openrouter")])
def test_a_model_that_names_its_provider_beats_the_files_unless_that_resells_it(tmp_path, saved, kept):
    assert load(tmp_path, f'{{"provider": "{saved}"}}', {"model": "openai/gpt-5"}).options.provider == kept


@pytest.mark.parametrize(
    ("values", "ending"),
    [
        ({"permissions": {"defaultMode": "plan"}}, "'permissions.defaultMode' is not a setting and is ignored."),
        ({"permissions": {"denny": []}}, "Did you mean 'permissions.deny'?"),
        ({"permisions.deny": []}, "Did you mean 'permissions.deny'?"),
        ({"agents": [{"id": "a", "modle": "m"}]}, "Did you mean 'agents.0.model'?"),
        ({"permissions": {"deny": ["Bsh(rm *)"]}}, "Only Bash, Read, Edit and WebFetch take a pattern."),
    ],
)
@pytest.mark.parametrize("trust", [False, True])
def test_what_has_no_effect_in_a_projects_file_is_told_once(tmp_path, values, ending, trust):
    (tmp_path / ".fc-agent").mkdir()
    (tmp_path / ".fc-agent/settings.json").write_text(json.dumps(values))
    homes, policies = Homes.find({"FC_AGENT_HOME": str(tmp_path / "home")}), default_policies()
    standing = load_standing(homes, {}, tmp_path, {"trust": trust}, policies)
    warnings = [*standing.warnings, *merge(standing.layers, policies).warnings]
    assert sum(each.endswith(ending) for each in warnings) == 1
