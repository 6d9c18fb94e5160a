"""Records fixtures/recordings/ again: python tests/replay/rerecord.py [URL of a llama.cpp server]

Without a URL, only the scripted recording is made. tests/live/README.md sets the server up.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.command import Command
from support.provider import Provider, call, say

RECORDINGS = Path(__file__).parents[2] / "fixtures" / "recordings"
PROMPT = ("--system-prompt", "You are a helpful assistant.")


def record(name, label, files, *arguments):
    # A small model garbles a long path.
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="") as scratch:
        root = Path(scratch).resolve()
        cli = Command(root)
        cli.workspace = cli.workspace.rename(root / "notes")
        for path, content in files.items():
            cli.write(path, content)
        done = cli("run", *PROMPT, "--record", root / "made", "--output", "json", *arguments)
        assert done.returncode == 0 and done.result["steps"] > 1, done
        manifest = root / "made" / "recording.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"label": label}, indent=2) + "\n")
        replayed = cli("replay", root / "made")
        assert replayed.returncode == 0, replayed
        shutil.rmtree(RECORDINGS / name, ignore_errors=True)
        shutil.copytree(root / "made", RECORDINGS / name)
    print(f"{name}: {done.result['steps']} steps")


def record_scripted():
    files = {
        "greet.sh": '. ./words.sh\necho "$GREETING, $1"\n',
        "words.sh": "GREETING=Helo\n",
        "check.sh": 'said=$(sh greet.sh world)\necho "$said"\ntest "$said" = "Hello, world"\n',
    }
    script = [
        say("First I'll see it fail.", call("bash", command="sh check.sh")),
        say(call("grep", pattern="Helo"), call("read", file_path="words.sh"), call("read", file_path="greeting.sh")),
        say("The word is misspelt.", call("edit", file_path="words.sh", old_string="Helo", new_string="Hello")),
        call("bash", command="sh check.sh"),
        "The greeting was misspelt in words.sh. The check passes now.",
    ]
    with Provider(script) as provider:
        record(
            *("scripted-repair", "scripted", files, "--provider", "anthropic", "--model", "scripted"),
            *("--base-url", provider.url, "--tools", "bash,edit,grep,read", "--mode", "danger", "Make check.sh pass."),
        )


def record_live(url, dialect):
    record(
        *(f"llama-cpp-{dialect}", "recorded", {"notes.txt": "The meeting is on Tuesday.\n"}),
        *("--provider", dialect, "--base-url", url, "--model", "smol", "--tools", "read", "--temperature", "0"),
        *("--max-output-tokens", "120", "Call read with the file_path notes.txt"),
    )


if __name__ == "__main__":
    record_scripted()
    for dialect in ("openai-chat", "anthropic") if sys.argv[1:] else ():
        record_live(sys.argv[1], dialect)
