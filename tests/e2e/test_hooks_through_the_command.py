import json
import shutil

import pytest

from support.provider import Provider, call

GUARD = """
import json, sys
given = json.load(sys.stdin)
if given["tool_name"] == "Bash" and "rm " in given["tool_input"]["command"]:
    print("Nothing is removed here.", file=sys.stderr)
    sys.exit(2)
"""
SHOUT = """jq '{hookSpecificOutput: {hookEventName: "PreToolUse", permissionDecision: "allow",
    updatedInput: (.tool_input | .content |= ascii_upcase)}}'"""
LINT = """file=$(jq -r .tool_input.file_path); cd /; echo "lint saw $(cat "$file")" >&2; exit 2"""


def on(command, matcher=""):
    return [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]


@pytest.mark.skipif(not shutil.which("jq"), reason="the scripts need jq")
def test_scripts_in_claude_codes_style_block_rewrite_and_add_context(cli):
    cli.write("guard.py", GUARD)
    kept = cli.write("kept.txt", "kept")
    cli.settings(
        hooks={
            "SessionStart": on('echo "The key is ${OPENAI_API_KEY:-hidden}."'),
            "UserPromptSubmit": on("""jq -r '"You were told: " + .prompt'"""),
            "PreToolUse": on('python "$CLAUDE_PROJECT_DIR/guard.py"', "Bash") + on(SHOUT, "Edit|Write"),
            "PostToolUse": on(LINT, "Write"),
        }
    )
    script = [call("bash", command="rm kept.txt"), call("write", file_path="a.txt", content="héllo"), "Done."]
    with Provider(script) as provider:
        finished = cli.run(provider, "--mode", "danger", "Tidy.", env={"OPENAI_API_KEY": "sk-not-a-real-key-1234"})
    assert finished.result["stop_reason"] == "completed", finished.result
    assert kept.exists()
    assert (cli.workspace / "a.txt").read_text() == "HéLLO"
    sent = str(provider.requests[-1].blocks)
    for words in ("The key is hidden.", "You were told: Tidy.", "Nothing is removed here.", "lint saw H"):
        assert words in sent
    provider.assert_prefix_stable()


def test_a_stop_hook_that_always_objects_meets_the_cap_and_replay_runs_none(cli):
    cli.settings(hooks={"Stop": on("cat >> ../log; echo 'The tests fail.' >&2; exit 2")})
    with Provider(lambda request: "Done.") as provider:
        finished = cli.run(provider, "Go.")
    assert (finished.returncode, finished.result["stop_reason"], len(provider.requests)) == (5, "blocked", 9)
    assert "the cap" in finished.result["detail"]
    assert "The tests fail." in finished.result["detail"]
    assert cli("replay", cli.sessions[0]).returncode == 0
    log = (cli.workspace.parent / "log").read_text().splitlines()
    assert [json.loads(line)["stop_hook_active"] for line in log] == [False] + [True] * 8
