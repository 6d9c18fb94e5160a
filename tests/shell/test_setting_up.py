"""Editing a settings file, and which server gets a stored key."""

import json

import pytest

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.providers.keys import key_for, secret_values
from fc_agent.providers.logins import logins, save_login
from fc_agent.providers.routes import resolve_route
from fc_agent.settings.editing import save_entry, save_settings
from fc_agent.settings.files import read_json_object
from fc_agent.settings.presets import PRESETS
from fc_agent.settings.schema import Options
from fc_agent.settings.trust import script_paths
from fc_core.policies import default_policies

KEY = "sk-test-4f9a2c71d0b84e65"


@pytest.mark.parametrize(
    ("before", "key", "value", "after"),
    [
        ("", "mode", "plan", '{\n  "mode": "plan"\n}\n'),
        ("// {note}", "mode", "plan", '// {note}\n{\n  "mode": "plan"\n}\n'),
        ('{\r\n\t"model": "é", // x\r\n}', "mode", "plan", '{\r\n\t"mode": "plan",\r\n\t"model": "é", // x\r\n}'),
        ('{"limits": {"max_steps": 1}}', "max_steps", 2, '{"limits": {"max_steps": 2}}'),
        (
            '{"max_steps": 1, "limits.max_steps": 1}',
            "limits.max_steps",
            20,
            '{"max_steps": 20, "limits.max_steps": 20}',
        ),
        ('{"sandbox": {}}', "sandbox.network", True, '{"sandbox": {"network": true}}'),
        ('{"mode": "wrong", "odd": 1}', "max_steps", 2, None),
        ('{"odd": "\\"mode\\": 1"}', "mode", "plan", '{"mode": "plan", "odd": "\\"mode\\": 1"}'),
        ('{"mode": "wrong"}', "mode", "plan", '{"mode": "plan"}'),
        ('{"mode": "wrong", "odd": 1}', "mode", "plan", '{"mode": "plan", "odd": 1}'),
        ('{"models": {}}', "models.a-4.1.vision", True, '{"models": {"a-4.1": {"vision": true}}}'),
        ("{}", "mode", "wrong", None),
        ("{}", "sandbox.netwrok", True, None),
        ('{"odd": 1}', "odd", 2, None),
        ('{"mode": ', "mode", "plan", None),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_one_value_changes_or_nothing_does(tmp_path, before, key, value, after, encoding):
    (path := tmp_path / "settings.json").write_bytes(before.encode(encoding))
    if after is None:
        with pytest.raises(SettingsError):
            save_settings(path, {key: value}, default_policies())
    else:
        save_settings(path, {key: value}, default_policies())
    assert path.read_bytes() == (after or before).encode(encoding)


@pytest.mark.parametrize(
    "before",
    [
        "// note",
        '{"t": {/* note */}}',
        '{"t": {"a": 1, /* note, */ "b": [2],}}',
        '{\r\n\t"t": {\r\n\t\t"a": {}, // note\r\n\t\t"b": 2}\r\n}',
        '{"t": {"a": 1 // note\n, "b": 2\n}, "b": 3}',
    ],
)
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_entries_come_and_go_and_comments_stay(tmp_path, before, names):
    (path := tmp_path / "settings.json").write_bytes(before.encode("utf-16"))
    expected = {"t": {}} | read_json_object(path)
    for name, entry in [("c", {"x": ["\n"]}), *((name, None) for name in names), ("c", None), ("a", {"y": 1})]:
        save_entry(path, "t", name, entry, is_private=False)
        expected["t"] = {key: value for key, value in (expected["t"] | {name: entry}).items() if value is not None}
        assert read_json_object(path) == expected
        assert "note" in path.read_text("utf-16")


def test_entries_are_laid_out_as_a_person_would(tmp_path):
    path, entry = tmp_path / ".mcp.json", {"args": ["x"]}
    for name, value in [("c", entry), ("c", None), ("b", entry), ("z", entry), ("a", entry), ("z", None)]:
        save_entry(path, "t", name, value, is_private=False)
    assert path.read_text() == json.dumps({"t": {"a": entry, "b": entry}}, indent=2) + "\n"


def test_a_login_is_found_for_its_own_origin_alone(tmp_path):
    environ, preset = {"FC_AGENT_HOME": str(tmp_path)}, PRESETS["anthropic"]
    save_login(Homes.find(environ), preset.base_url, KEY)
    assert resolve_route(Options(), environ, ()).provider == "anthropic"
    assert key_for(preset, preset.base_url, environ).value == KEY
    assert KEY in secret_values(Options(), environ)
    for url in ("http://api.anthropic.com/v1", "https://api.anthropic.com:8443/v1", "https://api.anthropic.com.test"):
        assert not key_for(preset, url, environ).value
        assert not key_for(preset, url, environ | {"ANTHROPIC_BASE_URL": url}).value
    save_login(Homes.find(environ), preset.base_url, None)
    assert logins(environ) == {}


def test_a_variable_beats_a_login_only_at_its_own_address(tmp_path):
    environ, preset = {"FC_AGENT_HOME": str(tmp_path), "OPENAI_API_KEY": "from-the-variable"}, PRESETS["openai"]
    for url in (preset.base_url, "https://gateway.test/v1"):
        save_login(Homes.find(environ), url, KEY)
    assert key_for(preset, preset.base_url, environ).value == "from-the-variable"
    assert key_for(preset, "https://gateway.test/v1", environ).value == KEY


def test_a_huge_command_still_shows_its_script(tmp_path):
    (script := tmp_path / "check.sh").touch()
    assert script_paths(f"sh check.sh {'a/' * 450_000}", tmp_path) == [script]
