"""A cassette gets committed, so a key from `fc-agent login` must be in no part of it."""

from support.provider import Provider, call, http_error

# Shaped like no vendor's token, so that only being stored gives them away.
KEY, UNUSED_KEY = "plain4f9a2c71d0b84e65", "spare7b1e0c93a6d25f48"


def test_a_stored_key_never_reaches_a_cassette(cli, tmp_path):
    tape, keys = tmp_path / "tape", cli.home / "logins.key"
    cli.write("notes.txt", f"Before the run: {KEY} {UNUSED_KEY}\n")
    script = [
        http_error(529, f"Busy, {KEY}", headers={"retry-after": "0"}),
        call("read", file_path="notes.txt"),
        call("bash", command=f"cd '{cli.home}' && cat log*y | tee '{cli.workspace}/copy.txt'"),
        call("write", file_path="written.txt", content=KEY),
        f"Your key is {KEY}.",
    ]
    with Provider(script) as provider, Provider([]) as other:
        for server, key in ((provider, KEY), (other, UNUSED_KEY)):
            server.get["/v1/models"], server.get_key = {"data": [{"id": "test"}]}, key
            assert cli("login", "openai-chat", "--base-url", server.url, stdin=key).returncode == 0
        assert cli.run(provider, "--mode", "danger", "--record", tape, f"Is {KEY} mine?").returncode == 0
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert (cli.workspace / "copy.txt").read_text() == keys.read_text()
    stored = "".join(path.read_text() for path in tape.rglob("*") if path.is_file())
    assert "Is {{@secret}} mine?" in stored and "Before the run" in stored
    assert KEY not in stored and UNUSED_KEY not in stored
