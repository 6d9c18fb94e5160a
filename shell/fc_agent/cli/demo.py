"""`fc-agent demo`: a scripted model repairs a sample project. All but the model is real."""

import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import httpx
import orjson

from fc_agent.base.homes import Homes
from fc_agent.cli.run import run_turn
from fc_agent.cli.session_choice import SessionChoice
from fc_agent.providers.connections import Connections
from fc_agent.runtime.setup import Surroundings
from fc_agent.views.printing import STDERR, text_line, write
from fc_core.messages import UserMessage

_TASK = "The discount in the basket's total is wrong. Fix it."
_CHECK = "python -B -m unittest -q"
_BUG = "return subtotal - discount_percent"
_HASTY_FIX = "return subtotal - subtotal * discount_percent // 100"
_FIX = "return subtotal * (100 - discount_percent) // 100"
_LAST_WORDS = "The discount in basket.py is now a percentage, rounded in the customer's favour."


def demo_command(output: str) -> int:
    with tempfile.TemporaryDirectory(prefix="fc-agent-demo-") as scratch:
        project = Path(scratch, "basket")
        project.mkdir()
        for sample in files("fc_agent.cli").joinpath("demo_project").iterdir():
            (project / sample.name.removesuffix(".txt")).write_bytes(sample.read_bytes())
        intro = "The model's answers in this demo are scripted. The codec, machine, tools and gates are real."
        write(STDERR, text_line(f"{intro}\nIt works in a temporary copy of a sample project.\n\nTask: {_TASK}\n"))
        model = httpx.MockTransport(_ScriptedModel())
        around = Surroundings(
            environ={"PATH": _path_with_python(Path(scratch, "bin"))},
            homes=Homes.find({"FC_AGENT_HOME": scratch}),
            connections=Connections(lambda _: model),
        )
        settings = {"provider": "openai-chat", "model": "scripted", "base_url": "http://127.0.0.1/v1", "mode": "danger"}
        settings["verify.command"] = _CHECK
        return run_turn(UserMessage(_TASK), settings, SessionChoice(cwd=str(project), no_session=True), output, around)


def _path_with_python(folder: Path) -> str:
    """The machine may have no `python` but the one that runs us."""
    folder.mkdir()
    (folder / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    (folder / "python").chmod(0o700)
    return os.pathsep.join([str(folder), os.environ.get("PATH", os.defpath)])


class _ScriptedModel:
    """Speaks Chat Completions. Its first fix rounds the wrong way, and only the verify gate notices."""

    def __init__(self) -> None:
        self._steps: Iterator[tuple[str, str, dict[str, str]]] = iter(
            [
                ("I'll find where the discount is applied.", "grep", {"pattern": "discount_percent"}),
                ("", "read", {"file_path": "basket.py"}),
                (
                    "It subtracts the percentage as if it were cents.",
                    "edit",
                    {"file_path": "basket.py", "old_string": _BUG, "new_string": _HASTY_FIX},
                ),
                ("The discount is fixed.", "", {}),
                (
                    "I stopped too soon: that rounds against the customer. The total must be rounded down.",
                    "edit",
                    {"file_path": "basket.py", "old_string": _HASTY_FIX, "new_string": _FIX},
                ),
            ]
        )

    def __call__(self, request: httpx.Request) -> httpx.Response:
        text, name, arguments = next(self._steps, (_LAST_WORDS, "", {}))
        deltas: list[dict[str, Any]] = [{"content": text}]
        if name:
            function = {"name": name, "arguments": orjson.dumps(arguments).decode()}
            deltas.append({"tool_calls": [{"index": 0, "function": function}]})
        choices = [*({"delta": delta} for delta in deltas), {"finish_reason": "tool_calls" if name else "stop"}]
        return httpx.Response(
            200, content=b"".join(b"data: %b\n\n" % orjson.dumps({"choices": [each]}) for each in choices)
        )
