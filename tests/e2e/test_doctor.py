import json

from support.provider import Provider, http_error

KEY = "sk-test-0123456789abcdef"


def doctor(cli, *arguments, **env):
    finished = cli("doctor", "--json", *arguments, env=env)
    assert KEY not in finished.stdout + finished.stderr
    report = json.loads(finished.stdout)
    assert finished.returncode == (0 if report["ok"] else 1)
    return finished.returncode, {each["name"]: f"{each['status']}: {each['detail']}" for each in report["checks"]}


def test_a_local_server_is_healthy_until_it_stops(cli):
    with Provider() as server:
        server.get["/v1/models"] = {"data": [{"id": "smol", "meta": {"n_ctx": 4096}}]}
        arguments = ("--provider", "llamacpp", "--base-url", server.url)
        code, found = doctor(cli, *arguments, LLAMA_API_KEY=KEY)
    assert (code, found["key"], server.requests) == (0, "ok: LLAMA_API_KEY is set.", [])
    assert found["model"].startswith("ok: Window 4,096")
    text = cli("doctor", *arguments, "--model", "smol")
    assert text.returncode == 1
    assert "fail  endpoint   The connection failed" in text.stdout


def test_a_refused_key_is_named_but_not_shown(cli, monkeypatch):
    refusal = http_error(401, f"Incorrect API key: {KEY}")
    monkeypatch.setattr("support.provider._Handler.do_GET", lambda handler: handler._send(refusal))
    with Provider() as server:
        code, found = doctor(cli, "--provider", "anthropic", "--base-url", server.url, ANTHROPIC_API_KEY=KEY)
    assert code == 1
    assert found["endpoint"].endswith("Check the key in ANTHROPIC_API_KEY.")


def test_one_fault_does_not_hide_the_others(cli):
    cli.settings(context_window="big")
    (cli.home / "sessions").write_text("a file")
    code, found = doctor(cli, "--base-url", "http://127.0.0.1:9/v1", PATH="")
    statuses = [found[name].partition(":")[0] for name in ("settings", "endpoint", "sessions", "rg")]
    assert (code, statuses) == (1, ["fail", "skip", "fail", "warn"])


def test_mcp_servers_are_checked_and_not_started(cli):
    servers = {
        "fine": {"command": "touch", "args": ["started"]},
        "absent": {"command": "./no-such-program"},
        "unset": {"url": "${NO_SUCH_VARIABLE}"},
    }
    cli.settings(mcp_servers=servers)
    with Provider() as server:
        _, found = doctor(cli, "--base-url", server.url)
    summary, *problems = found["mcp"].split("\n")
    assert summary.startswith("warn: Configured: absent (stdio), fine (stdio).")
    assert ["NO_SUCH_VARIABLE" in problems[0], "no program './no-such-program'" in problems[1]] == [True, True]
    assert len(problems) == 2 and not (cli.workspace / "started").exists()
