"""Where skills, commands and memories are kept. Every start-up asks, so this imports little and opens no file."""

import os
import re
from hashlib import sha256
from pathlib import Path

from fc_agent.base.homes import Homes
from fc_agent.workspace.instructions import project_folders
from fc_agent.workspace.paths import OUT_OF_REACH

_PARENTS = (".fc-agent", ".agents", ".claude")


def folders_of(kind: str, workspace: Path, homes: Homes, home: Path | str | None) -> dict[Path, Path | None]:
    """The folders named `kind`, the one that wins first. With each, the project that its links must not leave."""
    downwards = project_folders(Path(os.path.realpath(workspace)))
    home = Path(os.path.realpath(home)) if home else None
    places: list[tuple[Path, Path | None]] = [
        (folder / parent / kind, downwards[0]) for folder in downwards[::-1] if folder != home for parent in _PARENTS
    ]
    places.append((homes.config / kind, None))
    places += [(home / parent / kind, None) for parent in _PARENTS] if home else []
    return {folder: project for folder, project in places if os.path.isdir(folder)}


def memory_folder(homes: Homes, project: Path, scope: str = "") -> Path:
    label = re.sub(r"[^A-Za-z0-9]+", "-", project.name).strip("-")[:40] or "project"
    name = f"{label}-{sha256(os.fsencode(project)).hexdigest()[:12]}"
    return homes.data / "memory" / (f"{name}-{sha256(scope.encode()).hexdigest()[:32]}" if scope else name)


def memory_files(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [each for each in entries if is_markdown(each.name)]
    except OSError as error:
        if error.errno not in OUT_OF_REACH:
            raise
        return []


def is_markdown(name: str) -> bool:
    """Hidden files are editors' locks and macOS's resource forks."""
    return name.lower().endswith(".md") and not name.startswith(".")
