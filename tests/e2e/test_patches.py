"""A GPT model's way of working, through the command."""

from support.provider import Provider, call

PATCH = """*** Begin Patch
*** Update File: run.sh
*** Move to: bin/run.sh
-echo old
+echo new
*** Delete File: gone.txt
*** End Patch"""


def test_a_patch_is_applied_and_rewound(cli):
    script, gone = cli.write("run.sh", b"echo old\r\n"), cli.write("gone.txt", "x")
    script.chmod(0o751)
    cli.settings(**{"verify.enabled": False, "verifier.enabled": False})
    with Provider([call("shell", command=["apply_patch", PATCH]), "Done."]) as provider:
        done = cli.run(provider, "--mode", "auto", "--model", "gpt-5", "go")
    first = provider.requests[0]
    assert b"*** Begin Patch" in first.raw and b"old_string" not in first.raw and len(first.raw) < 12_000
    assert sorted(done.result["files_changed"]) == ["bin/run.sh", "gone.txt", "run.sh"]
    assert (cli.workspace / "bin/run.sh").read_bytes() == b"echo new\r\n"
    assert cli("sessions", "rewind", done.result["session_id"]).returncode == 0
    assert (script.read_bytes(), script.stat().st_mode & 0o777, gone.read_text()) == (b"echo old\r\n", 0o751, "x")
    assert not (cli.workspace / "bin").exists()
