"""The `grep` tool: find lines by regular expression."""

import json
import os
import re
import shutil
import subprocess
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import trio
from attrs import field, frozen

from fc_agent.features.permissions import readable
from fc_agent.features.search.globbing import Glob, expand_braces, plan, reads, select, shown
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import counted
from fc_agent.workspace.processes import program_path, run_process
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone

_ARGUMENT_BYTES = 100_000
_START_WORKER = "import sys; sys.path[:] = sys.argv[1:]; from fc_agent.features.search.grep_worker import main; main()"

# The two engines agree on plain ASCII text. Any other byte brings in encodings, line ends or Unicode tables.
_UNUSUAL_BYTE = r"(?-u:[\x00-\x08\x0b-\x1f\x7f-\xff])"
_READ_DIFFERENTLY = re.compile(
    r"""  [^ -~]                            # case folding beyond ASCII
        | \\[ABZ<>] | \\b\{                 # anchors
        | \[\^?\]?(?:\\.|[^\]\\])*?(?:\[|&&|--|~~)  # nested sets and set operations
        | (?<!\\)\{(?!\d+(?:,\d*)?\})       # braces that are not a plain count
        | \(\?[a-zA-Z-]*[xa]                # verbose and ASCII modes
        | \$.*\^ | \\b[^|]*(?<!\[)\^        # rg misses a line's start after another anchor
    """,
    re.VERBOSE,
)
_TIME_LIMIT_S = 30.0
_MAX_FILE_BYTES = 100_000_000
_MAX_MATCHES = 250
_CUT_NOTE_CHARS = 280
_POSIX_CLASSES = {
    "[:alpha:]": "a-zA-Z",
    "[:alnum:]": "a-zA-Z0-9",
    "[:upper:]": "A-Z",
    "[:lower:]": "a-z",
    "[:digit:]": "0-9",
    "[:xdigit:]": "0-9a-fA-F",
    "[:space:]": r"\s",
    "[:blank:]": r" \t",
    "[:punct:]": r"!-/:-@\[-`\{-~",
    "[:word:]": r"\w",
}
_SKIPPED = {
    "withheld": "that you lack permission to read",
    "large": f"over {_MAX_FILE_BYTES // 1_000_000} MB",
    "unreadable": "that could not be opened",
    "binary": "with binary content",
}

_SPEC = ToolSpec(
    "grep",
    "Search file contents, line by line; returns path:line:text. Prefer it to grep in bash. "
    "Skips binary files, and what git ignores unless `path` names it.",
    {
        "type": "object",
        "properties": {
            "pattern": {"type": "string", "description": "Python regex; escape literal ( [ . with a backslash"},
            "path": {"type": "string", "description": "File or folder; default the workspace"},
            "glob": {"type": "string", "description": "Only these files: *.{ts,tsx}, src/**, !*.md"},
            "context": {"type": "integer", "minimum": 0, "description": "Lines around each match"},
            "ignore_case": {"type": "boolean"},
        },
        "required": ["pattern"],
    },
    read_only=True,
    role="search",
)


@frozen
class FileResult:
    file: str
    count: int = 0
    rows: list[tuple[int, bool, str]] = field(factory=list)
    """Line number, whether the line matches, and its text. Only as many as could be shown."""
    skipped: str = ""


async def candidates(regex: re.Pattern[str], files: list[str], env: Mapping[str, str]) -> list[str]:
    """Those of `files` (absolute paths) that may match."""
    rg = shutil.which("rg", path=program_path({**os.environ, **env}))
    if rg is None or len(files) < 2 or _READ_DIFFERENTLY.search(regex.pattern):
        return files
    command = [rg, "--no-config", "--files-with-matches", "--null", "--text", "--encoding=none"]
    command += ["--ignore-case"] if regex.flags & re.IGNORECASE else []
    command += [f"--regexp={_UNUSUAL_BYTE}", f"--regexp={regex.pattern}", "--"]
    kept: set[bytes] = set()
    for batch in _batches(files):
        try:
            done = await trio.run_process(
                command + batch, capture_stdout=True, stderr=subprocess.DEVNULL, check=False, env=env
            )
        except OSError:
            return files
        if done.returncode not in (0, 1):  # It refuses look-around and back-references, or could not read a file.
            return files
        kept.update(done.stdout.split(b"\0"))
    return [file for file in files if os.fsencode(file) in kept]


def _batches(files: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for file in files:
        batch.append(file)
        size += len(os.fsencode(file)) + 9
        if size > _ARGUMENT_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def match_lines(
    regex: re.Pattern[str], files: list[str], env: Mapping[str, str], *, context: int, room: int, into: list[FileResult]
) -> None:
    """Results go `into` the list as they come, so that they outlive a cancellation."""
    request = {"pattern": regex.pattern, "flags": regex.flags, "files": files, "context": context, "room": room}
    # Isolated, and without the current folder, so that no module of the user's project can stand in for one of ours.
    imports = [str(Path(__file__).parents[3]), *filter(os.path.isabs, sys.path)]
    unfinished = b""

    def take(chunk: bytes) -> None:
        nonlocal unfinished
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        into.extend(FileResult(**json.loads(line)) for line in lines)

    ended = await run_process(
        [sys.executable, "-I", "-S", "-c", _START_WORKER, *imports],
        cwd=Path("/"),
        env=env,
        on_output=take,
        on_stderr=lambda warning: None,
        stdin=json.dumps(request).encode(),
    )
    if ended.code:
        raise ToolError(f"The search ended early (status {ended.code}). Narrow `path` or `glob`.")


def _compile(arguments: JsonObject) -> re.Pattern[str]:
    if not arguments["pattern"]:
        raise ToolError("The pattern is empty. To list files, use glob.")
    pattern = re.sub(r"\[:[a-z]+:\]", lambda name: _POSIX_CLASSES.get(name[0], name[0]), arguments["pattern"])
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(pattern, re.IGNORECASE if arguments.get("ignore_case") else 0)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise ToolError(f"Invalid regex: {error}. To match any of ()[]{{}}.*+?|^$\\, put \\ before it.") from error


def _at_any_depth(glob: str) -> list[str]:
    return [each if "/" in each else f"**/{each}" for each in expand_braces(glob)]


def _plan(arguments: JsonObject, workspace: Path) -> dict[Path, Glob]:
    glob = arguments.get("glob") or ""
    patterns = _at_any_depth(glob) if glob and not glob.startswith("!") else ["**"]
    return plan(workspace, arguments.get("path") or "", patterns)


def _chosen(arguments: JsonObject, workspace: Path) -> list[str]:
    places = _plan(arguments, workspace)
    files = select(workspace, places)
    glob = arguments.get("glob") or ""
    if not glob.startswith("!"):
        return files
    patterns = [tuple(name for name in each.split("/") if name not in ("", ".")) for each in _at_any_depth(glob[1:])]
    _, excludes = Glob((*patterns, *((*each, "*", "**") for each in patterns))).matcher()
    bases = [os.path.join(base, "") for base in (*places, workspace)]
    return [file for file in files if not any(excludes(file.removeprefix(base)) for base in bases)]


def _searchable(
    arguments: JsonObject, workspace: Path, may_read: Callable[[Path], bool]
) -> tuple[list[str], list[FileResult]]:
    """The files to search, and those left out. Nothing opens the latter, so no result can depend on their content."""
    files, left_out = [], []
    for file in _chosen(arguments, workspace):
        trio.from_thread.check_cancelled()
        if reason := _reason_to_skip(Path(file), may_read):
            left_out.append(FileResult(file, skipped=reason))
        else:
            files.append(file)
    return files, left_out


def _reason_to_skip(file: Path, may_read: Callable[[Path], bool]) -> str:
    try:
        if not may_read(file) or (file.is_symlink() and not may_read(file.resolve())):
            return "withheld"
        return "large" if file.stat().st_size > _MAX_FILE_BYTES else ""
    except OSError:
        return "unreadable"


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    regex = _compile(arguments)
    around = max(0, int(arguments.get("context") or 0))
    may_read = readable(context.session, lambda: GREP.access(arguments, context.workspace).reads)
    files: list[str] = []
    results: list[FileResult] = []
    with trio.move_on_after(_TIME_LIMIT_S) as limit:
        files, results = await trio.to_thread.run_sync(
            _searchable, arguments, context.workspace, may_read, abandon_on_cancel=True
        )
        if likely := await candidates(regex, files, context.env):
            await match_lines(regex, likely, context.env, context=around, room=context.max_chars, into=results)
    found = [result for result in results if result.count]
    notes = _skip_notes(results, mention_binary=not found)
    if limit.cancelled_caught:
        notes.append(
            f"[Stopped unfinished after {_TIME_LIMIT_S:g} s. Avoid nested repeats like (a+)+, or narrow `path`.]"
        )
    elif not found:
        notes.insert(0, _nothing_found(regex, len(files) - sum(result.skipped == "binary" for result in results)))
    room = context.max_chars - sum(len(note) + 1 for note in notes)
    lines = _listing(found, context.workspace, around > 0, room)
    return ToolDone("\n".join(lines + notes), is_error=limit.cancelled_caught)


def _nothing_found(regex: re.Pattern[str], searched: int) -> str:
    hint = " A match cannot span lines." if "\\n" in regex.pattern or "\n" in regex.pattern else ""
    hint += r" For alternatives write a|b; \| is a literal bar." if r"\|" in regex.pattern else ""
    return f"No matches in {counted(searched, 'file')}.{hint} What git ignores is skipped unless `path` names it."


def _skip_notes(results: list[FileResult], mention_binary: bool) -> list[str]:
    counts = Counter(result.skipped for result in results)
    reasons = [reason for reason in _SKIPPED if counts[reason] and (mention_binary or reason != "binary")]
    parts = [f"{counted(counts[reason], 'file')} {_SKIPPED[reason]}" for reason in reasons]
    return [f"[Not searched: {'; '.join(parts)}.]"] if parts else []


def _rows(found: list[FileResult], workspace: Path, separated: bool) -> Iterator[tuple[str, bool, str]]:
    """Each row's file, whether it is a match, and its text in grep's format."""
    previous: tuple[str, int] | None = None
    for result in found:
        name = shown(workspace, result.file)
        for number, is_hit, text in result.rows:
            gap = "--\n" if separated and previous not in (None, (name, number - 1)) else ""
            mark = ":" if is_hit else "-"
            yield result.file, is_hit, f"{gap}{name}{mark}{number}{mark}{text}"
            previous = (name, number)


def _listing(found: list[FileResult], workspace: Path, separated: bool, room: int) -> list[str]:
    unseen = Counter({result.file: result.count for result in found})
    lines: list[str] = []
    matches = 0
    for file, is_hit, row in _rows(found, workspace, separated):
        room -= len(row) + 1
        matches += is_hit
        if room < _CUT_NOTE_CHARS or matches > _MAX_MATCHES:
            return [*lines, _cut_note(+unseen, workspace)]
        lines.append(row)
        unseen[file] -= is_hit
    return lines


def _cut_note(unseen: Counter[str], workspace: Path) -> str:
    if not unseen:
        return "[The remaining context lines are not shown. Lower `context`.]"
    names = [(shown(workspace, file), count) for file, count in unseen.most_common(3)]
    most = ", ".join(f"{name} ({count:,})" for name, count in names if len(name) <= 40)
    amount = f"{counted(unseen.total(), 'more matching line')} in {counted(len(unseen), 'file')}"
    return f"[{amount} not shown{most and f', such as {most}'}. Narrow `pattern`, `path` or `glob`.]"


GREP = Tool(_SPEC, _run, lambda arguments, workspace: reads(lambda: _plan(arguments, workspace)), title="pattern")
