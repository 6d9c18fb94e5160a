"""Translating the model's indentation into the file's, after a match that differed in it."""

from itertools import pairwise

_TAB = 4
"""Columns to a tab. Only ratios of widths matter, so the file's own tab stops do not."""


def reindent(found: str, old: str, new: str, starts_line: bool, file_has_tabs: bool) -> str:
    """`new`, indented as `found` is in place of `old`. Lines that it leaves as they were keep the file's spelling."""
    from difflib import SequenceMatcher

    found_lines, old_lines, new_lines = found.split("\n"), old.split("\n"), new.split("\n")
    skipped = 0 if starts_line else 1  # A match that begins inside a line says nothing of that line's indentation.
    pairs = {
        row: (_indent(old_lines[row]), _indent(found_lines[row]))
        for row in range(skipped, len(old_lines))
        if old_lines[row].strip() or (row == len(old_lines) - 1 and old_lines[row])
    }
    indents = dict(reversed(pairs.values()))
    in_file = "".join(indents.values())
    tabs = "\t" in in_file if in_file else file_has_tabs
    scale = _scale(indents, [_indent(line) for line in new_lines[skipped:] if line.strip()], tabs)
    result: list[str] = []
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        # The lines that these replace are the best guide to their indentation.
        nearby = indents | dict(pairs[row] for row in reversed(range(start, end)) if row in pairs)
        for row in range(new_start, new_end):
            source, line = start + row - new_start, new_lines[row]
            if kind == "equal" and (starts_line or (source == 0) == (row == 0)):
                line = found_lines[source]
            elif row >= skipped and line:
                line = _translate(_indent(line), nearby, scale, tabs) + line.lstrip(" \t")
            result.append(line)
    return "\n".join(result)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _width(indent: str) -> int:
    return len(indent.expandtabs(_TAB))


def _scale(indents: dict[str, str], new_indents: list[str], tabs: bool) -> float:
    """Columns in the file for each of the model's."""
    widths = sorted((_width(given), _width(actual)) for given, actual in indents.items())
    for (given, actual), (next_given, next_actual) in pairwise(widths):
        if next_given > given and next_actual > actual:
            return (next_actual - actual) / (next_given - given)
    given_indents = [*indents, *new_indents]
    if "\t" in "".join(given_indents):
        return 0.5 if not tabs and widths and widths[0][0] == 2 * widths[0][1] > 0 else 1
    if not tabs or any(given == actual > 0 for given, actual in widths):
        return 1
    step = min((b - a for a, b in pairwise(sorted(set(map(_width, given_indents))))), default=_TAB)
    return _TAB / step if step in (2, 3, 8) else 1


def _translate(indent: str, known: dict[str, str], scale: float, tabs: bool) -> str:
    if indent in known:
        return known[indent]
    if not known:
        return indent
    nearest = min(known, key=lambda given: abs(_width(given) - _width(indent)))
    width = max(0, _width(known[nearest]) + round((_width(indent) - _width(nearest)) * scale))
    return "\t" * (width // _TAB) + " " * (width % _TAB) if tabs else " " * width
