"""The instruction files that join the system prompt."""

import os
from collections.abc import Iterator
from pathlib import Path

from fc_agent.workspace.gitfiles import repository_root
from fc_agent.workspace.markdown import Unusable, read_start
from fc_core.jsonvalue import clean_text

_NAMES = ("AGENTS.md", "CLAUDE.md")
_MAX_CHARS = 40_000
_MAX_BYTES = 8 * (_MAX_CHARS + 1)  # Enough in any encoding: a CRLF in UTF-32 takes eight bytes.


def load_instructions(workspace: Path, user_dir: Path) -> tuple[str, list[str]]:
    """Text for the system prompt, and warnings: the user's file, then one a folder from the git root down."""
    text = ""
    warnings: list[str] = []
    for path, content in _files(Path(os.path.realpath(workspace)), user_dir, warnings):
        heading = ("\n\n" if text else "") + clean_text(f"## Instructions from {path}\n\n")
        room = max(0, _MAX_CHARS - len(text) - len(heading))
        if room:
            text += heading + content[:room]
        if len(content) > room:
            fate = "cut short" if room else "left out"
            warnings.append(f"{path} was {fate}: instruction files may hold {_MAX_CHARS:,} characters in all.")
    return text, [clean_text(warning) for warning in warnings]


def _files(workspace: Path, user_dir: Path, warnings: list[str]) -> Iterator[tuple[Path, str]]:
    """The first usable file of each folder, unless it is empty or a link to one that came before."""
    folders = project_folders(workspace)
    seen: set[str] = set()
    for folder, project in [(user_dir, None), *((folder, folders[0]) for folder in folders)]:
        for path in filter(os.path.lexists, (folder / name for name in _NAMES)):
            try:
                text, is_whole = read_start(path, project, _MAX_BYTES)
            except Unusable as error:
                warnings.append(error.warning(path))
                continue
            content, target = text.rstrip().lstrip("\n") if is_whole else text, os.path.realpath(path)
            if content and target not in seen:
                seen.add(target)
                yield path, content
            break


def project_folders(workspace: Path) -> list[Path]:
    """From the git root down to the workspace."""
    root = repository_root(workspace) or workspace
    return [each for each in (*reversed(workspace.parents), workspace) if each.is_relative_to(root)]
