"""`fc-agent backtest`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fc_agent.base.errors import SessionError
from fc_agent.cli.options import json_option
from fc_agent.views.printing import STDERR, STDOUT, json_line, one_line, print_error, text_line, write
from fc_agent.views.wording import counted

if TYPE_CHECKING:
    from fc_agent.hosts.backtesting import Backtest
    from fc_agent.storage.sql import OwnStore

_WIDTH = 200
_SUMS = {
    "approval_saved": ("approval", "saved"),
    "approval_added": ("approval", "added"),
    "denied": ("call", "denied"),
    "allowed": ("call", "no longer denied"),
    "warned": ("turn", "warned"),
    "stopped": ("turn", "stopped"),
    "not_stopped": ("turn", "no longer stopped"),
    "other": ("other difference", ""),
}


@click.command()
@click.argument("targets", nargs=-1, metavar="[ID_OR_FILE]...")
@click.option("--all", "everywhere", is_flag=True, help="Every stored session, and not only this directory's.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Try this setting. Repeatable.")
@click.option("--allow", multiple=True, metavar="RULE", help="Try this allow rule, as 'Bash(pytest *)'. Repeatable.")
@click.option("--deny", multiple=True, metavar="RULE", help="Try this deny rule. Repeatable.")
@json_option
def backtest(
    targets: Sequence[str], everywhere: bool, assignments: Sequence[str], as_json: bool, **rules: Sequence[str]
) -> int:
    """Show what a setting or a rule would have done to stored sessions. Nothing runs, and no model is called.

    Give session ids, journals, other agents' runs as ATIF files, or folders of those. The default is the sessions that
    ran in this directory. Exits with 0 whether or not a decision differs.
    """
    from attrs import asdict

    from fc_agent.cli.replay_session import parse_overrides
    from fc_agent.cli.session_choice import load_enabled_plugins
    from fc_agent.cli.stores import chosen_store
    from fc_agent.hosts.backtesting import CAVEAT, run_backtest

    known, overrides, store = load_enabled_plugins(), parse_overrides(assignments), chosen_store()
    for name, given in rules.items():
        if given:
            overrides[f"permissions.{name}"] = [*overrides.get(f"permissions.{name}", ()), *given]
    chosen = [each for target in targets for each in _named_by(target, store)]
    if everywhere or not targets:
        # A session whose header is damaged has no directory. It is tried, so that it is named.
        chosen += [each.id for each in store.sessions() if everywhere or each.cwd in (os.getcwd(), "")]
    report = run_backtest(_with_progress(list(dict.fromkeys(chosen))), overrides, known, (), store)
    for target, why in report.skipped.items():
        print_error(f"warning: skipped {target}. {why}")
    if as_json:
        write(STDOUT, json_line({**asdict(report), "by_policy": report.by_policy, "note": CAVEAT}, indent=True))
    elif chosen:
        write(STDOUT, text_line("\n".join([*_listed(report), *_summed(report), CAVEAT])))
    else:
        hint = "" if everywhere else " in this directory. For those of every directory, add --all"
        write(STDOUT, text_line(f"No session has run{hint}."))
    return 2 if chosen and not report.sessions else 0


def _named_by(target: str, store: "OwnStore") -> list[str]:
    from fc_agent.hosts.journal_files import journal_at

    if journal_at(target):
        return [target]
    if os.path.isdir(target):
        files = _runs_under(Path(target))
        if not files:
            raise SessionError(f"{target} holds no journal and no JSON file.")
        return files
    try:
        return [store.complete_id(target)]
    except SessionError:
        if os.sep in target:
            raise SessionError(f"There is no file {target}. Give a session's id, a journal or an ATIF file.") from None
        raise


def _runs_under(folder: Path) -> list[str]:
    """Harbor keeps other JSON files beside its trajectories."""
    from fc_agent.storage.files import ARCHIVE, JOURNAL

    trajectories = [*folder.rglob("*trajectory*.json")] or folder.rglob("*.json")
    return sorted(map(str, (*folder.rglob(JOURNAL), *folder.rglob(ARCHIVE), *trajectories)))


def _with_progress(targets: Sequence[str]) -> Iterable[str]:
    if not os.isatty(STDERR):
        return targets
    from rich.console import Console
    from rich.progress import track

    return track(targets, "Backtesting", console=Console(stderr=True), transient=True)


def _listed(report: "Backtest") -> Iterator[str]:
    for session_id, differences in groupby(report.differences, lambda each: each.session_id):
        yield session_id
        for each in differences:
            yield f"  turn {each.turn}, step {each.step}, {each.policy}{each.call and f': {each.call}'}"
            yield f"    recorded: {one_line(each.recorded, _WIDTH)}"
            yield f"    now:      {one_line(each.now, _WIDTH)}"
        yield ""


def _summed(report: "Backtest") -> Iterator[str]:
    changed = len({each.session_id for each in report.differences})
    tested = counted(report.sessions, "session")
    skipped = f" {len(report.skipped):,} more could not be tested." if report.skipped else ""
    if not changed:
        yield f"No decision differs in {tested}.{skipped}"
        return
    yield f"{counted(len(report.differences), 'decision')} would differ, in {changed:,} of {tested}.{skipped}"
    for policy, sums in report.by_policy.items():
        parts = (f"{counted(sums[kind], noun)} {verb}".strip() for kind, (noun, verb) in _SUMS.items() if kind in sums)
        yield f"  {policy}: {', '.join(parts)}"
