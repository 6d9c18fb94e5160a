"""`fc-agent replay ID`: decide a session again, as it was or under `--set KEY=VALUE`."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import orjson
import trio

from fc_agent.base.errors import SessionError, SettingsError
from fc_agent.cli.session_choice import load_enabled_plugins
from fc_agent.cli.stores import chosen_store
from fc_agent.harness.features import built_in_tools
from fc_agent.hosts.journal_files import journal_at, records_in
from fc_agent.hosts.overrides import change_for, check_overrides
from fc_agent.views.calls import call_summary
from fc_agent.views.printing import one_line, print_text
from fc_agent.views.wording import counted
from fc_core import Divergence, Record, replay
from fc_core.events import ToolCalled
from fc_core.jsonvalue import JsonObject, parse_json
from fc_core.replay import Reworded, departures
from fc_core.serde import to_json

_WIDTH = 300


def replay_session(target: str, overrides: JsonObject) -> int:
    policies = load_enabled_plugins()
    records = _records_of(target)
    try:
        found = list(departures(records, policies))
    except LookupError as error:
        raise SessionError(
            f"{error} Enable its plugin in the settings or, in Python, give it to fc_core.replay."
        ) from None
    divergences = [each for each in found if isinstance(each, Divergence)]
    divergence = next(iter(divergences), None)
    if divergence is not None and overrides:
        print_text("The session diverges even without --set.")
    elif overrides:
        divergence = replay(records, policies, vary=partial(change_for, overrides, policies))
    if divergence is not None:
        print_text(_describe(divergence, records))
        if later := [str(each.record) for each in divergences[1:]]:
            print_text(
                f"Going on from the recorded events, these records diverge too: {one_line(', '.join(later), 200)}"
            )
        return 1
    caveat = " The model's answers are taken as they were." if overrides else ""
    print_text(f"Identical: all {len(records)} records lead to the same decisions.{caveat}")
    if reworded := [each for each in found if isinstance(each, Reworded)]:
        print_text(_note_on(reworded))
    return 0


def _note_on(reworded: Sequence[Reworded]) -> str:
    first = reworded[0]
    recorded, replayed = _excerpts(_spelt(first.recorded), _spelt(first.replayed))
    return (
        f"Note: this version differs only in wording, in {counted(len(reworded), 'event')}. "
        f"The first is in record {first.record}.\n  recorded: {recorded}\n  now:      {replayed}"
    )


def _records_of(target: str) -> Sequence[Record]:
    if journal := journal_at(target):
        return records_in(journal)
    if os.path.isdir(target) or os.sep in target:
        raise SessionError(f"{target} holds no journal or recording. To see the sessions: fc-agent sessions list")
    store = chosen_store()
    return trio.run(store.read, store.complete_id(target))[1]


def _describe(divergence: Divergence, records: Sequence[Record]) -> str:
    recorded, replayed = _excerpts(_spelt(divergence.recorded), _spelt(divergence.replayed))
    rows = {
        "input": one_line(_spelt(divergence.input), _WIDTH // 2),
        "call": _call_in_question(divergence, records),
        "recorded": recorded,
        "now": replayed,
    }
    where = f"turn {divergence.turn}, step {divergence.step}, record {divergence.record} of {len(records)}"
    return "\n".join([f"Diverged at {where}.", *(f"  {name + ':':9} {text}" for name, text in rows.items() if text)])


def _call_in_question(divergence: Divergence, records: Sequence[Record]) -> str:
    ids = [
        getattr(each, name, None) for each in (divergence.recorded, divergence.replayed) for name in ("id", "call_id")
    ]
    events = (event for record in reversed(records[: divergence.record]) for event in record.events)
    call = next((event for event in events if isinstance(event, ToolCalled) and event.id in ids), None)
    return call_summary(built_in_tools(), call) if call else ""


def _spelt(value: Any) -> str:
    if value is None:
        return "nothing more"
    if isinstance(value, str):
        return f"the effect {value}"
    fields = to_json(value)
    return f"{fields.pop('type')} {orjson.dumps(fields).decode() if fields else ''}"


def _excerpts(one: str, other: str) -> list[str]:
    """Long texts are shown from just before the place where they part."""
    shared = next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
    cut = [text if shared < _WIDTH // 2 else f"{text[:60]}…{text[shared - 60 :]}" for text in (one, other)]
    return [one_line(text, _WIDTH) for text in cut]


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise SettingsError(f"--set takes KEY=VALUE, as in --set mode=plan, but it got {assignment!r}.")
        overrides[key.strip()] = _value(key.strip(), text)
    return overrides


def _value(key: str, text: str) -> Any:
    """The first reading that the setting accepts: JSON, plain text, or names between commas."""
    refusals = []
    for value in (parse_json(text).value_or(text), text, [name.strip() for name in text.split(",") if name.strip()]):
        try:
            check_overrides({key: value}, load_enabled_plugins())
        except SettingsError as error:
            refusals.append(error)
        else:
            return value
    raise refusals[0]
