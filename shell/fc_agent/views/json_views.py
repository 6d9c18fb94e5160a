"""Events and results as scripts see them. These names are promised."""

from typing import Any

import orjson
from attrs import asdict, evolve

from fc_agent.runtime.numbering import place_of
from fc_agent.runtime.results import TurnResult
from fc_agent.runtime.updates import Live, Update
from fc_core.events import Answered, AttemptFailed, Event, ToolFinished, TurnEnded
from fc_core.jsonvalue import MAX_DEPTH, clean_json
from fc_core.outcomes import Failed
from fc_core.serde import to_json
from fc_core.usage import unless_no_fees

_EXIT_CODES: dict[str, int] = {
    "completed": 0,
    "error": 1,
    "refused": 1,
    "interrupted": 1,
    "max_steps": 3,
    "budget": 3,
    "max_tokens": 3,
    "stuck": 4,
    "blocked": 5,
    "waiting": 5,
    "unverified": 6,
    "aborted": 130,
}


def exit_code(result: TurnResult) -> int:
    if result.stop_reason == "completed" and any(denial.unattended for denial in result.denials):
        return _EXIT_CODES["blocked"]
    return _EXIT_CODES[result.stop_reason]


def as_json(update: Update | TurnResult) -> dict[str, Any]:
    """What `--output jsonl` prints for an event or a result. Live updates are not journalled, and have no `seq`."""
    if isinstance(update, TurnResult):
        view = result_view(update)
    elif isinstance(update, Live):
        view = {"type": type(update).__name__.lower(), **asdict(update, filter=unless_no_fees)}
    else:
        place = place_of(update)
        view = event_view(place.seq, update) | ({"cache": place.cache} if isinstance(update, Answered) else {})
    copy: dict[str, Any] = clean_json(view, 2 * MAX_DEPTH)  # The caller may change it.
    return copy


def result_view(result: TurnResult, *, is_typed: bool = False) -> dict[str, Any]:
    fields = asdict(evolve(result, output=None), filter=unless_no_fees)
    view = {"type": "result", **fields, "error": _error_view(result.error)}
    if result.output is not None:
        from fc_agent.runtime.shapes import json_text

        view["output"] = orjson.loads(json_text(result.output))
    elif not is_typed:
        del view["output"]
    return view if result.pending else {key: value for key, value in view.items() if key != "pending"}


def event_view(seq: int, event: Event) -> dict[str, Any]:
    """Unlike the journal, this spells out the promised fields even when they are at their defaults."""
    fields: dict[str, Any]
    match event:
        case Answered(message=message):
            calls = [call for call in message.calls if not call.fault]
            fields = {
                "text": message.text,
                "reasoning": message.reasoning,
                "tool_calls": [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in calls],
                "finish": event.finish,
                "usage": event.usage.as_json(),
                "interrupted": event.interrupted,
            }
        case AttemptFailed():
            fields = {"error": _error_view(event.error), "usage": event.usage.as_json()}
        case ToolFinished():
            fields = {"id": event.id, "name": event.name, "is_error": event.is_error, "output": event.output}
        case TurnEnded():
            fields = {**asdict(event, filter=unless_no_fees), "error": _error_view(event.error)}
        case _:
            fields = to_json(event)
    return {"type": event.type, "seq": seq, **fields}


def _error_view(error: Failed | None) -> dict[str, str] | None:
    return None if error is None else {"kind": error.kind, "message": error.message}
