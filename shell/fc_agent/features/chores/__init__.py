"""The prompts behind `/init` and `/review`."""

from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin, SlashCommand

_INIT = """\
Draft the file AGENTS.md at the root of this project. A coding agent reads it at the start of every session, so it \
should hold only what that agent could not quickly see for itself, in at most about 60 lines:
- the exact commands to set up, build, lint and test, and to run a single test;
- how the parts fit together, where that takes several files to work out;
- conventions and traps that are particular to this project.
First read the README, the build and CI files, and a sample of the code and tests. Write down no command that you did \
not find there, and no general advice. If AGENTS.md exists, keep what its authors wrote and change only what is wrong \
or missing. If other agents' instructions exist, such as CLAUDE.md or .cursorrules, carry over what still holds. \
Change no other file."""

_REVIEW = """\
Review {subject}. Change no file.
Read the whole diff, then enough of the code around it, and of its callers, to know what it really does. Look for \
faults that the change brings: wrong results, lost data, security holes, broken callers, and behaviour without a test. \
Confirm each against the code before you report it, and leave out matters of taste.
List the findings, the gravest first, each with its file and line, the input that shows it, and a fix in a sentence. \
If you find none, say so, and say what you could not check."""
_PENDING = (
    "the uncommitted changes, staged or not, and new files too. If there are none, review what this branch adds to the "
    "default branch. Outside a repository, review what was changed in this conversation"
)


def _init(wishes: str) -> str:
    return f"{_INIT}\n\n{wishes}".strip()


def _review(subject: str) -> str:
    if not subject:
        return _REVIEW.format(subject=_PENDING)
    named = f"what the last line names. If it names only a concern, look for that in {_PENDING}"
    return f"{_REVIEW.format(subject=named)}\n\n{subject}"


class Chores(Plugin):
    def slash_commands(self, context: PluginContext) -> list[SlashCommand]:
        return [
            SlashCommand("init", "Draft an AGENTS.md for this project", _init, is_prompt=True, is_fallback=True),
            SlashCommand("review", "Review the changes, or what you name", _review, is_prompt=True, is_fallback=True),
        ]
