"""Which lines of the latest files the model has read, so that another range of the same lines is no news."""

import re
from typing import NamedTuple, TypeAlias

from fc_core.config import Role
from fc_core.events import ToolFinished
from fc_core.messages import ToolCall
from fc_core.policies.loops._outputs import printed

_FILES_KEPT = 8
_LINES_KEPT = 20_000
_NEW_SHARE = 0.05
_VIEWER = re.compile(r"\s*(?:cd \S+ *(?:&&|;) *)?(?:sed -n|head|tail|cat|nl|awk|grep|rg) ")
_WORD = re.compile(r"[\w./~-]+")


class _File(NamedTuple):
    subject: str
    read: str | frozenset[str]
    """Most files are read once, so the first page is split into lines only when a second comes."""
    rewrites: int
    times_forgotten: int


Pages: TypeAlias = tuple[_File, ...]


def after_page(
    pages: Pages, call: ToolCall, result: ToolFinished, role: Role, rewrites: int, rereads: int
) -> tuple[Pages, bool]:
    """The pages with this result, and whether it held only known lines.

    A rewrite of history makes a file's lines new again, but at most `rereads` times.
    """
    if result.is_error or result.images or not (subject := _subject(call, result, role)):
        return pages, False
    page = printed(result)
    last = next((each for each in pages if each.subject == subject), None)
    if last is None:
        file, is_known = _File(subject, page, rewrites, 0), False
    elif last.rewrites != rewrites and last.times_forgotten < rereads:
        file, is_known = _File(subject, page, rewrites, last.times_forgotten + 1), False
    else:
        known, lines = _lines(last.read) if isinstance(last.read, str) else last.read, _lines(page)
        new = lines - known
        # One more line of a log is news. One more line of an unchanged file is only a shifted range.
        is_known = bool(lines) and len(new) <= (_NEW_SHARE * len(lines) if result.files else 0)
        file = last._replace(read=known | new if new and len(known) < _LINES_KEPT else known)
    return (*(each for each in pages if each is not last), file)[-_FILES_KEPT:], is_known


def _subject(call: ToolCall, result: ToolFinished, role: Role) -> str:
    """What the call reads, whatever the range. "" if it does not just read."""
    if role == "read":
        versions = [f"{touch.path} {touch.after}" for touch in result.files]
        return "\n".join(versions or [each for each in call.arguments.values() if isinstance(each, str)])
    if role == "command" and not result.full_digest and _VIEWER.match(command := str(call.arguments.get("command"))):
        words = _WORD.findall(command)
        paths = {word for word in words if "/" in word or "." in word}
        return " ".join(sorted(paths or {word for word in words if word.isalpha()}))
    return ""


def _lines(page: str) -> frozenset[str]:
    """A last line in brackets is the tool's note on how to read on."""
    lines = page.splitlines()
    return frozenset(lines[:-1] if len(lines) > 1 and re.fullmatch(r"\[\w+ .*\.\]", lines[-1]) else lines)
