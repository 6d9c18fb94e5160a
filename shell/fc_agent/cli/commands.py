"""Every command and its options. Each imports its implementation only when it runs."""

import re
import sys
from functools import partial
from importlib import import_module
from io import StringIO
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import click

from fc_agent.base.errors import AgentError, StorageError
from fc_agent.cli.fast_start import ready
from fc_agent.cli.options import (
    image_option,
    output_option,
    record_option,
    session_options,
    setting_options,
    take_settings,
)
from fc_agent.views.printing import STDERR, print_error, stdout_faults, text_line, write

_IN_THEIR_OWN_MODULES = (
    "acp",
    "backtest",
    "config",
    "doctor",
    "login",
    "mcp",
    "models",
    "replay",
    "sessions",
    "submit",
    "trace",
    "trust",
    "usage",
    "worker",
)
"""Each is the command NAME in `fc_agent.cli.NAME`."""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _command_names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _IN_THEIR_OWN_MODULES:
            command: click.Command = getattr(import_module(f"fc_agent.cli.{cmd_name}"), cmd_name)
            return command
        return super().get_command(ctx, cmd_name)


class _TakesPrompt(click.Command):
    """An argument such as "- [ ] task" is a prompt, since no option has a space in its name."""

    @property
    def take_a_value(self) -> set[str]:
        options = [each for each in self.params if isinstance(each, click.Option) and not each.is_flag]
        return {name for option in options for name in option.opts}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        take_a_value = self.take_a_value
        # A real argument cannot hold NUL, so that hides the dash from click and can be taken off again.
        hidden = [
            f"\0{arg}" if re.match(r"-(?!C)[^\s=]*\s", arg) and before not in take_a_value else arg
            for before, arg in zip(["", *args], args, strict=False)
        ]
        try:
            rest = super().parse_args(ctx, hidden)
        except click.NoSuchOption as error:
            hint = "" if error.possibilities else " If it is part of the prompt, put -- before the prompt."
            raise click.UsageError(error.format_message() + hint, ctx) from None
        ctx.params["prompt"] = tuple(word.removeprefix("\0") for word in ctx.params["prompt"])
        return rest


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.pass_context
@click.version_option(package_name="fc-agent", message="%(package)s %(version)s")
def root(context: click.Context) -> None:
    """A coding agent whose sessions survive anything and replay exactly.

    Without a command, `fc-agent [OPTIONS] [PROMPT]` opens the interactive terminal. It takes the options of run, but
    for --output, --output-schema, --record and --keep-jobs. With -p it is run: one task, and no terminal.
    """
    if context.invoked_subcommand != "run":
        ready()


@root.command(cls=_TakesPrompt)
@click.argument("prompt", nargs=-1)
@setting_options
@session_options()
@image_option
@output_option
@click.option("--output-schema", metavar="FILE", help="The answer is a JSON value that fits this JSON Schema.")
@record_option
@click.option("--keep-jobs", is_flag=True, help="Leave background commands running at exit, and name them.")
@click.option("-p", "--print", is_flag=True, expose_value=False, hidden=True)
def run(
    prompt: tuple[str, ...],
    images: tuple[str, ...],
    output: str,
    output_schema: str | None,
    record: str | None,
    keep_jobs: bool,
    **given: Any,
) -> int:
    """Do one task. The answer goes to stdout, activity to stderr.

    With no PROMPT, or with -, the prompt is read from stdin. Beside a PROMPT, piped stdin is context.
    """
    from fc_agent.cli.run import run_command, run_turn
    from fc_agent.cli.session_choice import SessionChoice

    settings = take_settings(given) | ({"job_gate.keep_commands": True} if keep_jobs else {})
    command = partial(
        run_command, " ".join(prompt), settings, SessionChoice(**given), output, images, output_schema=output_schema
    )
    if record is None:
        return command(run_turn)
    from fc_agent.cli.cassettes import record_turn

    return command(partial(record_turn, Path(record)))


@root.command()
@output_option
def demo(output: str) -> int:
    """Watch a sample project being repaired. Needs no key and no network."""
    from fc_agent.cli.demo import demo_command

    return demo_command(output)


@click.command(cls=_TakesPrompt, context_settings=root.context_settings)
@click.argument("prompt", nargs=-1)
@setting_options
@session_options(can_pick=True)
@image_option
def _terminal(prompt: tuple[str, ...], images: tuple[str, ...], **given: Any) -> int:
    """Work with the agent at the terminal, starting with PROMPT if given. For the commands: fc-agent --help"""
    if prompt and "--" not in sys.argv:
        _refuse_mistyped_command(prompt)
    from fc_agent.cli.session_choice import SessionChoice
    from fc_agent.cli.terminal.start import terminal_command

    settings = take_settings(given)
    return terminal_command(" ".join(prompt), settings, SessionChoice(**given), images)


def _command_names() -> list[str]:
    return [*root.commands, *_IN_THEIR_OWN_MODULES]


def _refuse_mistyped_command(words: tuple[str, ...]) -> None:
    """A prompt costs money, so words that may be a mistyped command are not sent as one."""
    from difflib import get_close_matches

    first, is_alone = words[0], len(words) == 1
    if not first.replace("-", "").isalnum():
        return
    near = get_close_matches(first, _command_names(), 1, 0.6 if is_alone else 0.75)
    as_prompt = f"To send it as a prompt: fc-agent -- {' '.join(words)}"
    if first in near:
        raise click.UsageError(f"Options go after the command: fc-agent {first} [OPTIONS]. {as_prompt}")
    if near or is_alone:
        advice = f"Did you mean {near[0]!r}?" if near else "See fc-agent --help."
        raise click.UsageError(f"No such command {first!r}. {advice} {as_prompt}")


def _is_one_task(args: list[str]) -> bool:
    """Whether -p is among the options."""
    assert isinstance(run, _TakesPrompt)
    options = list(takewhile(lambda arg: arg != "--", args))
    return any(
        arg in ("-p", "--print", "-cp", "-pc") and before not in run.take_a_value - {"--resume"}
        for before, arg in pairwise(["", *options])
    )


def execute() -> int:
    is_for_root = any(first in (*_command_names(), "-h", "--help", "--version") for first in sys.argv[1:2])
    args = sys.argv[1:]
    if not is_for_root and _is_one_task(args):
        args, is_for_root = ["run", *args], True
    try:
        code: int = (root if is_for_root else _terminal).main(args, prog_name="fc-agent", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show(shown := StringIO())  # It quotes arguments, which may hold anything.
        write(STDERR, text_line(shown.getvalue().rstrip()))
        return error.exit_code
    except click.Abort:
        return 130
    except AgentError as error:
        print_error(str(error))
        return 1 if isinstance(error, StorageError) else 2
    for fault in stdout_faults:
        print_error(f"Cannot write to stdout: {fault}. The output is incomplete.")
    return code or int(bool(stdout_faults))
