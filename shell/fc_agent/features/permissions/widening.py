"""The allow rules to offer with a call, so that others of its kind need no asking.

A rule is widened only for programs that are listed here or belong to the project. A list of dangerous programs could
never be complete, so any other command is offered exactly as written.
"""

import re
from collections.abc import Sequence

from fc_core.messages import ToolCall
from fc_core.policies import Access
from fc_core.policies.permissions.judgement import Judge
from fc_core.policies.permissions.rules import command_rule, parsed

_ALL_EDITS = "Edit(./**)"
_CHECKERS = re.compile(
    r"pytest|py\.test|unittest|tox|nox|mypy|pyright|ruff|black|isort|flake8|pylint|jest|vitest|mocha|tsc|eslint"
    r"|prettier|biome|rspec|rubocop|phpunit|phpstan|ctest|gofmt|golangci-lint|rustfmt|shellcheck"
)
_TASKS = r"test|build|check|lint|fmt|format|typecheck"
_SUBCOMMANDS = {
    "git": "add|commit",
    "go": "test|build|vet|fmt",
    "cargo": f"{_TASKS}|clippy|nextest|bench|doc",
    "mvn": "test|compile|verify|package",
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun", "deno", "dotnet", "swift", "mix", "zig", "bazel"), _TASKS),
    **dict.fromkeys(("make", "just", "rake", "gradle", "gradlew"), r"\w[\w:.-]*"),
}
_SCRIPT_RUNNERS = ("npm run", "pnpm run", "yarn run", "bun run")
_LAUNCHER = re.compile(
    r"(?:uv|poetry|pdm|pipenv|hatch) run|(?:bundle|pnpm|npm) exec|npx|bunx|python[\d.]* -m|timeout \d+[smh]?"
)
"""What starts the program that is named next."""
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|php|bash|sh|zsh")
_SCRIPT = re.compile(r"(?![/-])(?!.*\.\./).+\.(?:py|[cm]?[jt]s|rb|pl|php|sh)")
_PLAIN_WORD = re.compile(r"[\w./:=@+,-]+")
_TOGETHER = (("git add", "git commit"), ("pytest", "python -m pytest", "python3 -m pytest"))
"""Each group is offered whole: whoever allows one of its commands would next be asked about another."""


def rules_to_offer(judge: Judge, call: ToolCall, access: Access, narrow: tuple[str, ...]) -> tuple[str, ...]:
    """`narrow` allows just this call. Of it, only what no wider rule covers stays, such as a rule for a secret file."""
    if not narrow:
        return ()

    def still_needed(rules: Sequence[str]) -> tuple[str, ...]:
        return judge._replace(allow=judge.allow + parsed(tuple(rules))).judge(call, access).rules

    prefixes = (prefix_of(part) for part in access.parts or () if command_rule(part) in narrow)
    groups = (next((each for each in _TOGETHER if prefix in each), (prefix,)) for prefix in prefixes if prefix)
    wide = [f"Bash({prefix} *)" for group in groups for prefix in group]
    if still_needed([*wide, _ALL_EDITS]) != still_needed(wide):
        wide.append(_ALL_EDITS)
    return tuple(dict.fromkeys((*wide, *still_needed(wide))))


def prefix_of(command: str) -> str:
    """The first words, up to those that say what is run. Empty if any arguments after them could do too much."""
    words: list[str] = []
    for word in command.split(" ")[:12]:
        if not _PLAIN_WORD.fullmatch(word):
            break
        words.append(word)
    return " ".join(words[: _prefix_length(words)])


def _prefix_length(words: list[str]) -> int:
    if not words:
        return 0
    program, second = words[0].rpartition("/")[2], words[1] if words[1:] else ""
    pair = f"{program} {second}"
    is_assignment = "=" in words[0]
    if skipped := 1 if is_assignment or _LAUNCHER.fullmatch(program) else 2 if _LAUNCHER.fullmatch(pair) else 0:
        rest = _prefix_length(words[skipped:])
        return rest and skipped + rest
    if _CHECKERS.fullmatch(program) or ("/" in words[0] and _SCRIPT.fullmatch(words[0])):
        return 1
    if pair in _SCRIPT_RUNNERS:
        return 3 if words[2:] and not words[2].startswith("-") else 0
    if _INTERPRETER.fullmatch(program):
        return 2 if _SCRIPT.fullmatch(second) or pair == "node --test" else 0
    return 2 if program in _SUBCOMMANDS and re.fullmatch(_SUBCOMMANDS[program], second) else 0
