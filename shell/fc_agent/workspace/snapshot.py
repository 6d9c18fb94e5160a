"""The first message of a session: where the agent is, and what lies around it."""

import os
import re
import sys
from collections import deque
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from fc_agent.workspace.gitfiles import describe_head, repository_root
from fc_agent.workspace.links import described, linked_folders
from fc_agent.workspace.probes import Probes
from fc_agent.workspace.walk import Folder, Listing, one_line

_TREE_CHARS = 2_500
_TOP_ROW_CHARS = 1_200
_ROW_CHARS = 300
_NOTE_CHARS = 60
# These bound the time taken, whatever the size of the project.
_MAX_FOLDERS = 80
_MAX_ENTRIES = 1_000
_LOCALE = r"[a-z]{2,3}([-_@][A-Za-z0-9]{2,8})*/"
_COMMON_LANGUAGES = {"ar", "de", "en", "es", "fr", "it", "ja", "ko", "nl", "pl", "pt", "ru", "tr", "zh"}


def project_snapshot(workspace: Path, now: datetime, env: Mapping[str, str] | None = None) -> str:
    """Given the environment that commands get, it also asks git and the project's languages."""
    facts = [
        "Background as of the start of this session. It is not a request, and it is not kept up to date.",
        f"Name: {one_line(workspace.name or str(workspace))}",
        f"Path: {one_line(str(workspace))}",
        f"Platform: {sys.platform}",
    ]
    try:
        root = repository_root(workspace)
        facts.append(f"Git: {one_line(describe_head(root)[:300]) if root else 'not a repository'}")
        if env is not None:
            with Probes(workspace, env) as probes:
                facts += probes.facts(in_repository=root is not None)
        files = _tree(workspace)
    except OSError as error:  # The session can do without, but must not take the project for empty.
        files = [f"Files: not known, because the folder could not be read ({error.strerror or error})."]
    body = "\n".join([*facts, f"Time: {now:%Y-%m-%d %H:00 %Z}".rstrip(), *files]).replace("</project", "<\\/project")
    return f"<project>\n{body}\n</project>"


def _tree(workspace: Path) -> list[str]:
    """One row a folder, breadth first, so that a cut costs depth and never the outline."""
    rows = ["Files by folder, without those that git ignores:"]
    room = _TREE_CHARS - len(rows[0]) - _NOTE_CHARS
    top = Path(os.path.realpath(workspace))
    pending, listed = deque([Folder.open(top, top)]), set()
    for _ in range(_MAX_FOLDERS):
        if not pending:
            break
        folder = pending[0]
        listing = folder.list(_MAX_ENTRIES)
        if listing.files or listing.folders or not listing.complete:
            row = _row(folder, listing)
            room -= len(row) + 1
            if room < 0:
                break
            rows.append(row)
        listed.add(pending.popleft().path)
        # Hidden folders are mostly tools' settings, and say less about a project than its other folders.
        pending += sorted(_without_translations(listing), key=lambda child: _name(child).startswith("."))
    if pending:
        rows.append(f"(The contents of {len(pending)} more folders are left out.)")
    if links := sorted(linked_folders(listed, _MAX_ENTRIES)):
        named = _fitting([described(link, os.path.relpath(link, workspace)) for link in links], _ROW_CHARS)
        more = [f"(and {len(links) - len(named)} more)"] * (len(named) < len(links))
        rows.append(f"Links to folders, not listed above: {', '.join(named + more)}")
    return rows if len(rows) > 1 else ["Files: none, apart from any that git ignores"]


def _without_translations(listing: Listing) -> list[Folder]:
    """Folders of translations are all alike. A name such as `de` counts as one only beside other languages' names."""
    locales = {name for name in map(_name, listing.folders) if re.fullmatch(_LOCALE, name)}
    are_languages = len({re.split("[-_@/]", name)[0] for name in locales} & _COMMON_LANGUAGES) >= 3
    return [child for child in listing.folders if not (are_languages and _name(child) in locales)]


def _name(folder: Folder) -> str:
    return os.path.basename(folder.path) + "/"


def _row(folder: Folder, listing: Listing) -> str:
    room = _ROW_CHARS if folder.relative else _TOP_ROW_CHARS
    folders = _fitting([_name(child) for child in listing.folders], room * 2 // 3 if listing.files else room)
    shown = folders + _fitting(listing.files, room - len(", ".join(folders)))
    left_out = len(listing.folders) + len(listing.files) - len(shown)
    if not listing.complete:
        shown.append("(and many more)")
    elif left_out:
        shown.append(f"(and {left_out} more)")
    return f"{one_line(folder.relative or './')}: {', '.join(shown)}"


def _fitting(names: list[str], room: int) -> list[str]:
    shown = []
    for name in map(one_line, names):
        room -= len(name) + 2
        if room < 0:
            break
        shown.append(name)
    return shown
