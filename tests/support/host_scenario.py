"""One scripted session, which must come out the same under every host.

create_files(workspace)
with Provider(script()) as provider:
    ...  # run PROMPT with SETTINGS and base_url=provider.url
assert of_request(provider.requests[-1]) == of_transcript(state) == EXPECTED
"""

import json

from fc_core.messages import AssistantMessage, ToolResult
from support.provider import call, http_error, say

FILES = {"north.txt": "Tromsø\nsnow\n", "south.txt": "Cádiz\nsun\n", "notes/verdict.txt": "Go south.\n"}
PROMPT = "Compare north.txt and south.txt, then say where to go."
SYSTEM = "You read files and answer briefly."
SETTINGS = {"model": "test", "tools": ["read"], "system_prompt": SYSTEM}
ANSWER = "South: Cádiz has sun."
REQUESTS = 4
"""Three steps, and one retry."""

EXPECTED = [
    ("system", SYSTEM),
    ("user", "<system-reminder>\nMode: build. Edits and most commands need the user's approval.\n</system-reminder>"),
    ("user", PROMPT),
    (
        "assistant",
        "Reading both.",
        [("north", "read", {"file_path": "north.txt"}), ("south", "read", {"file_path": "south.txt"})],
    ),
    ("tool", "north", "1\tTromsø\n2\tsnow"),
    ("tool", "south", "1\tCádiz\n2\tsun"),
    ("assistant", "", [("verdict", "read", {"file_path": "notes/verdict.txt"})]),
    ("tool", "verdict", "1\tGo south."),
]
"""All that the model is sent in the last request."""


def create_files(workspace):
    for name, text in FILES.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(text, encoding="utf-8")


def script():
    return [
        say(
            "Reading both.", call("read", "north", file_path="north.txt"), call("read", "south", file_path="south.txt")
        ),
        http_error(500, headers={"retry-after": "0.01"}),
        call("read", "verdict", file_path="notes/verdict.txt"),
        ANSWER,
    ]


def of_request(request):
    """What the mock was sent, without the project snapshot that the shell puts first."""
    messages = [each for each in request.messages if not each["text"].startswith("<project>\n")]
    return [("system", request.system), *map(_row_on_the_wire, messages)]


def of_transcript(state):
    """The same of a finished session's state, whose last message must be `ANSWER`."""
    *sent, last = [each for each in state.transcript.messages if getattr(each, "source", "") != "snapshot"]
    assert _row(last) == ("assistant", ANSWER, [])
    return [("system", state.system), *map(_row, sent)]


def _row(message):
    if isinstance(message, AssistantMessage):
        return "assistant", message.text, [(each.id, each.name, each.arguments) for each in message.calls]
    return ("tool", message.call_id, message.output) if isinstance(message, ToolResult) else ("user", message.text)


def _row_on_the_wire(message):
    if message["role"] == "assistant":
        calls = [(each["id"], each["name"], _parsed(each["arguments"])) for each in message["calls"]]
        return "assistant", message["text"], calls
    return ("tool", message["id"], message["text"]) if message["role"] == "tool" else ("user", message["text"])


def _parsed(arguments):
    return json.loads(arguments) if isinstance(arguments, str) else arguments
