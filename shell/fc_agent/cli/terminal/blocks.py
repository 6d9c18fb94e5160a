"""How each thing looks. Outside text becomes a `Text` only through `styled`, so it is neither markup nor escapes."""

import re
from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from fc_agent.views.calls import LINE_WIDTH, Tools, call_preview, call_title, role_in
from fc_agent.views.printing import inert, one_line
from fc_agent.views.wording import counted
from fc_core.events import ToolFinished
from fc_core.messages import ToolCall

_OUTPUT_LINES, _DIFF_LINES, _SAID_LINES, _THOUGHT_LINES = 4, 30, 12, 3
_CUT = "…"
_DIFF_STYLES = {"+": "green", "-": "red", " ": "", "@": "cyan", "\\": "dim"}
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_FILE_HEADING = re.compile(r'^diff --git "?a/(.*?)"? "?b/.*(?:\n(?![-@]|diff --git ).*)*(\n--- .*\n\+\+\+ .*)?', re.M)
CHANGING = ("edit", "write", "patch")
"""The roles whose calls are shown as diffs."""
LINE_NUMBER = "diff.number"
"""The style of the numbers in a diff. `rendering` wraps long lines to the right of them."""
_TODO_LOOKS = {"completed": ("[x]", "dim"), "in_progress": ("[>]", "bold"), "pending": ("[ ]", "")}
_COUNTED = ("read", "search", "output", "fetch")
"""The roles whose results are for the model to read. A person is told only how long they are."""
_FILLER = re.compile(r"(?<=\S) {4,}|([-=_!*#─━])\1{7,}")
_REPAIR_CODE = re.compile(r"^(?:ABORTED|ABORTED_BEFORE_DISPATCH|TOOL_NOT_STARTED|TOOL_OUTCOME_UNKNOWN): ")
"""It is for programs. The sentence after it says the same."""
_COLOUR_OR_MOVE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def styled(text: str, style: str = "") -> Text:
    return Text(inert(text), style)


def said(text: str) -> Text:
    return styled("\n› " + text.strip().replace("\n", "\n  "), "bold cyan")


def said_briefly(text: str, hint: str) -> Text:
    """A long paste would push everything else off the screen."""
    lines = text.strip().split("\n")
    if len(lines) > _SAID_LINES:
        lines[5:-3] = [_more(len(lines) - 8, hint)[0].plain]
    return said("\n".join(line if len(line) <= 1_000 else f"{line[:700]} {_CUT}{hint} {line[-200:]}" for line in lines))


def thought(text: str) -> Text:
    return styled(f"\n{text.strip()}", "dim italic")


def thought_briefly(text: str, width: int, hint: str) -> Text:
    lines = [line for line in text.split("\n") if line.strip()]
    start = " ".join(lines[:_THOUGHT_LINES])
    if len(lines) <= _THOUGHT_LINES and len(start) <= width * _THOUGHT_LINES:
        return thought(text)
    size = counted(len(text.split()), "word")
    return thought(one_line(start, width * 2).removesuffix(_CUT)) + styled(f" {_CUT} {size} in all{hint}", "not italic")


def is_cut(block: Text) -> bool:
    return _CUT in block.plain


def notice(text: str) -> Text:
    return styled(f"! {text}", "yellow")


def failure(text: str) -> Text:
    return styled(f"✗ {text}", "red")


def output_lines(output: str) -> list[str]:
    """A program's output without its colours, and with only the last state of a progress bar."""
    lines = _COLOUR_OR_MOVE.sub("", output).split("\n")
    kept = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines).strip("\n")
    return kept.split("\n") if kept else []


def preview(tools: Tools, call: ToolCall, workspace: Path) -> Text:
    """The call as it is shown for approval, with nothing cut."""
    title, *rest = call_preview(tools, call, workspace).split("\n")
    role = role_in(tools, call.name)
    if role == "write" and rest and rest[0].startswith("+"):  # A whole text, which starts at line 1.
        rest.insert(0, "@@ -0 +1 @@")
    body = _diff(rest) if role in CHANGING else [styled(line, "bold") for line in rest]
    return Text("\n", no_wrap=True).join([styled(f"\n{title}", "bold"), *body])


def patch(text: str) -> Text:
    """A patch in git's format, with each file's heading reduced to its name and a note such as `(new)`."""

    def heading(found: re.Match[str]) -> str:
        facts = found[0].removesuffix(found[2] or "").split("\n")[1:]
        brief = (re.sub(r" file mode .*|(?<=^Binary) files .*", "", each).lower() for each in facts if each)
        return f"\n● {found[1]}" + "".join(f" ({each})" for each in brief)

    lines = _FILE_HEADING.sub(heading, text.removesuffix("\n")).replace("\r\n", "\n").removesuffix("\r").split("\n")
    added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
    files = counted(sum(line.startswith("● ") for line in lines), "file")
    return Text("\n", no_wrap=True).join([*_diff(lines), styled(f"\n{files} changed, +{added:,} -{removed:,}", "dim")])


def finished_call(
    tools: Tools,
    call: ToolCall,
    result: ToolFinished,
    *,
    was_previewed: bool,
    changes: list[str] | None = None,
    width: int = LINE_WIDTH,
    hint: str = "",
) -> Text:
    """The call in a few rows that fit `width`. `changes` is its real diff, and `hint` says how to see the rest."""
    role = role_in(tools, call.name)
    title = _title(one_line(call_title(tools, call), width), result)
    lines = output_lines(result.output.removesuffix("[Exit code 0]"))
    if result.is_error:
        lines[:1] = [_REPAIR_CODE.sub("", line) for line in lines[:1]]
        body = _excerpt(lines, "red", hint, from_end=role == "command")
    elif role in CHANGING:
        changes = [] if was_previewed else _changes(tools, call, changes)
        body = _diff([_clipped(line, 400) for line in changes[:_DIFF_LINES]]) + _more(len(changes) - _DIFF_LINES, hint)
    elif role != "job" and (job := result.details.get("job")):
        body = [styled(f"In the background, as job {job}", "dim")]
    elif role == "todos":
        body = [styled(f"{_TODO_LOOKS[status][0]} {text}", _TODO_LOOKS[status][1]) for status, text in todos_in(call)]
    elif (role in _COUNTED or "restate" in result.details) and len(lines) > 1:
        length = styled(f" ({len(lines):,} lines)", "dim")
        return _fitted(title, width - len(length)) + length
    else:
        body = _excerpt(lines, "dim", hint, from_end=role == "command")
    is_prose = result.is_error and role != "command"
    rows = [Text("  ") + line for line in body]
    if not is_prose and role not in CHANGING:
        rows = [_fitted(row, width) for row in rows]
    return Text("\n", no_wrap=not is_prose).join([_fitted(title, width), *rows])


def whole_call(tools: Tools, call: ToolCall, result: ToolFinished, output: str, changes: list[str] | None) -> Text:
    is_diff = role_in(tools, call.name) in CHANGING and not result.is_error
    body = _diff(_changes(tools, call, changes)) if is_diff else [styled("\n".join(output_lines(output)))]
    return Text("\n", no_wrap=True).join([Text(), _title(call_title(tools, call), result), *body])


def running_call(tools: Tools, call: ToolCall, output: str) -> Text:
    title = styled(f"\n○ {call_title(tools, call)}", "bold")
    return Text("\n", no_wrap=True).join([title, styled("\n".join(output_lines(output)))])


def ended_job(news: str, output: str, width: int, *, has_failed: bool) -> Text:
    last = _excerpt(output_lines(output)[-_OUTPUT_LINES:], "dim", "", from_end=True) if has_failed else []
    heading = failure(news) if has_failed else notice(news)
    return Text("\n").join([Text(), heading, *(_fitted(Text("  ") + line, width) for line in last)])


def _title(title: str, result: ToolFinished) -> Text:
    name, _, subject = title.partition(" ")
    mark = styled("✗ ", "red") if result.is_error else styled("● ", "green")
    return Text.assemble(mark, styled(name, "bold"), styled(f" {subject}"))


def _fitted(row: Text, width: int) -> Text:
    """Cuts a row to `width`. Padding is cut first, because test runners pad a line and put the verdict at its end."""
    row.expand_tabs(8)
    runs = (found.span() for found in _FILLER.finditer(row.plain))
    start, end = max(runs, key=lambda span: span[1] - span[0], default=(0, 0))
    if 0 < (excess := row.cell_len - width) <= end - start - 2:
        row = row[:start] + row[start + excess :]
    row.truncate(max(width, 10), overflow="ellipsis")
    return row


def _changes(tools: Tools, call: ToolCall, real: list[str] | None) -> list[str]:
    return call_preview(tools, call).split("\n")[1:] if real is None else real


def todos_in(call: ToolCall) -> list[tuple[str, str]]:
    """The status and text of each. A host's own `todowrite` may take other arguments."""
    todos = call.arguments.get("todos")
    return [
        (str(todo["status"]), one_line(str(todo.get("content", "")), 200))
        for todo in (todos if isinstance(todos, list) else ())
        if isinstance(todo, dict) and str(todo.get("status")) in _TODO_LOOKS
    ]


def _diff(lines: Sequence[str]) -> list[Text]:
    """A removed line has its old number, and the others their new ones. Outside a hunk none is known."""
    rows: list[Text] = []
    old = new = 0
    is_in_hunk = False
    for line in lines:
        sign = line[:1]
        if hunk := _HUNK.match(line):
            rows += [styled("   ⋮", "dim")] if is_in_hunk else []
            old, new, is_in_hunk = int(hunk[1]), int(hunk[2]), True
        elif is_in_hunk and sign in ("+", "-", " "):
            number = old if sign == "-" else new
            rows.append(Text.assemble((f"{number:>4} ", LINE_NUMBER), (inert(line), _DIFF_STYLES[sign])))
            old, new = old + (sign != "+"), new + (sign != "-")
        else:
            is_in_hunk = is_in_hunk and sign == "\\"
            rows.append(styled(line, _DIFF_STYLES.get(sign, "bold")))
    return rows


def _excerpt(lines: list[str], style: str, hint: str, *, from_end: bool) -> list[Text]:
    kept = lines[-_OUTPUT_LINES:] if from_end else lines[:_OUTPUT_LINES]
    shown = [styled(_clipped(line, 300), style) for line in kept]
    more = _more(len(lines) - len(kept), hint)
    return more + shown if from_end else shown + more


def _clipped(line: str, length: int) -> str:
    return line if len(line) <= length else f"{line[: length - 1]}{_CUT}"


def _more(count: int, hint: str) -> list[Text]:
    return [styled(f"{_CUT} {counted(count, 'more line')}{hint}", "dim")] if count > 0 else []
