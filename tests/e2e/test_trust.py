import json

import pytest

from support.provider import Provider, call, say

HOOKED = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": '"$CLAUDE_PROJECT_DIR"/hook.sh'}]}]}}


def project(cli, values, folder="."):
    return cli.write(f"{folder}/.fc-agent/settings.json", json.dumps(values))


def shown(cli, *arguments, **how):
    done = cli("config", "--json", *arguments, **how)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_run_expands_a_custom_command(cli):
    cli.write(".claude/commands/fix.md", "Fix issue $1, as !`echo told` in @notes.txt")
    cli.write("notes.txt", "<notes>")
    with Provider(["Hello."]) as provider:
        assert cli.run(provider, "/fix 12").returncode == 0
    assert all(part in repr(provider.requests) for part in ("Fix issue 12, as told", "<notes>"))


def test_a_clones_hook_runs_only_while_it_is_trusted_as_it_stands(cli):
    project(cli, HOOKED)
    script, log = cli.write("hook.sh", "#!/bin/sh\necho ran >> log\n"), cli.write("log", "")
    script.chmod(0o755)

    def runs(*arguments):
        with Provider(["Hello."]) as provider:
            done = cli.run(provider, *arguments, "Hi.")
        ran = bool(log.read_text())
        log.write_text("")
        assert ("fc-agent trust" in done.stderr) != ran
        return ran

    assert not runs()
    assert runs("--trust")
    assert "Not trusted" in cli("trust", "--show").stdout
    assert "hook.sh" in cli("trust").stdout
    project(cli, HOOKED | {"effort": "low"})
    assert runs()
    script.write_text("#!/bin/sh\necho other >> log\n")
    assert not runs()
    cli("trust")
    cli("trust", "--revoke")
    assert not runs()


def test_an_untrusted_project_can_tighten_and_cannot_loosen(cli):
    cli.settings(max_steps=10, tools=["read"], verify={"enabled": False})
    loosening = {
        "mode": "danger",
        "provider": "anthropic",
        "model": "openai/other",
        "base_url": "http://127.0.0.1:9/v1",
        "tools": ["read", "bash"],
        "max_steps": 0,
        "verify.command": "touch ran",
        "verify.enabled": True,
        "recovery.fallbacks": ["other"],
        "permissions.allow": ["Bash"],
        "agents": [{"id": "a"}],
    }
    path = project(cli, {**loosening, "trust": True, "max_cost": 5, "permissions": {"deny": ["Bash(rm *)"]}})
    before = shown(cli)
    assert {key for key, row in before.items() if str(path) in row["origin"]} == {"max_cost", "permissions.deny"}
    after = shown(cli, "--trust")
    assert {key: after[key]["value"] for key in loosening} == loosening


def test_the_repositorys_deny_rules_hold_in_a_subfolder_and_add_to_all_others(cli):
    (cli.workspace / ".git").mkdir()
    cli.write("app/private/plan.txt", "hidden")
    cli.settings(permissions={"deny": ["Bash(touch a)"]})
    project(cli, {"permissions": {"deny": ["Read(./app/private/**)"]}, "permissions.deny": ["Bash(touch b)"]})
    calls = [call("read", file_path="private/plan.txt"), *(call("bash", command=f"touch {each}") for each in "abcd")]
    with Provider([say("", *calls), "Oh."]) as provider:
        done = cli.run(provider, "-C", "app", "--mode", "danger", "--deny", "Bash(touch c)", "Go.")
    assert (len(done.result["denials"]), done.result["files_changed"]) == (4, ["d"])


@pytest.mark.parametrize("broken", ['{"permissions": {"deny": ["Bash(rm *)"]', '{"permissions": {"deny": "Bash"}}'])
def test_a_broken_project_file_stops_the_run(cli, broken):
    path = cli.write(".fc-agent/settings.json", broken)
    with Provider() as provider:
        done = cli.run(provider, "--mode", "danger", "Go.")
    assert (done.returncode, provider.requests) == (2, [])
    assert str(path) in done.stderr


def test_rules_are_in_force_once_saved_and_outlive_a_broken_save(cli):
    def after_saving(text, name):
        return lambda request: cli.write(".fc-agent/settings.json", text) and call("bash", command=f"touch {name}")

    script = [
        call("bash", command="touch a"),
        after_saving('{"permissions": {"deny": ["Bash(touch *)"]}}', "b"),
        after_saving('{"permissions": ', "c"),
        after_saving("{}", "d"),
        "Done.",
    ]
    with Provider(script) as provider:
        done = cli.run(provider, "--mode", "danger", "Go.")
    assert done.result["files_changed"] == ["a", "d"]
    assert done.stderr.count("the rules stay as they were") == 1


def test_config_shows_each_origin_and_no_secret(cli):
    key = "sk-test-0123456789abcdef"
    work = {"base_url": "http://me:hunter2@127.0.0.1:9/v1", "quirks": {"headers": {"X-Api-Key": "private"}}}
    servers = {"db": {"command": "db", "env": {"DSN": "private"}}}
    cli.settings(effort="low", mcp_servers=servers, providers={"work": work}, verify={"command": f"check {key}"})
    environment = {"OPENAI_API_KEY": key, "FC_AGENT_MODEL": "m"}
    rows = shown(cli, "--mode", "plan", env=environment)
    assert [rows[each]["origin"] for each in ("effort", "model", "mode", "compact_at_tokens")] == [
        str(cli.home / "settings.json"),
        "FC_AGENT_MODEL",
        "options",
        "default",
    ]
    text = cli("config", env=environment).stdout
    assert "120000" in text
    assert not any(secret in text + json.dumps(rows) for secret in (key, "hunter2", "private"))
