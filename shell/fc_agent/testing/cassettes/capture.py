"""Saves the files that a turn can depend on, as they are when it starts, for `run --record`."""

import os
import re
from base64 import b64encode
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from attrs import evolve

from fc_agent.base.homes import Homes
from fc_agent.testing.cassettes.redaction import MAX_FILE_BYTES, SECRET_PATH, Redaction, project_root
from fc_agent.testing.recording.format import MAX_ENTRIES, SavedFile, SavedWorkspace
from fc_agent.testing.recording.masking import Mask
from fc_agent.testing.recording.workspace import user_places
from fc_agent.workspace.folders import folders_of, memory_files
from fc_agent.workspace.walk import Folder
from fc_core.jsonvalue import clean_text

_MAX_BYTES = 20_000_000
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md")
_MAY_BE_SECRET = SavedFile(left_out="may hold secrets")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")


def capture(workspace: Path, homes: Homes, home: Path, mask: Redaction) -> SavedWorkspace:
    """Also teaches `mask` the secrets in the files that it leaves out, since the model may come to read them."""
    root = project_root(workspace)
    folders, paths, is_complete = _listed(workspace)
    above = [folder for folder in workspace.parents if folder.is_relative_to(root)]
    paths += _existing(above, (*_INSTRUCTIONS, ".gitignore"))
    for folder, project in folders_of("skills", workspace, homes, home).items():
        if project and not folder.is_relative_to(workspace):
            paths += (path for path in _skill_files(folder) if path.resolve().is_relative_to(root))
    for path in {*paths, *workspace.glob(".env*")}:
        if SECRET_PATH.search(path.name):
            mask.learn_from(path)

    def name_of(path: Path) -> str:
        return clean_text(str(PurePosixPath(root.name or "root", path.relative_to(root))))

    files, room = {}, _MAX_BYTES
    for path in paths:
        if path.is_symlink() and path.resolve().is_relative_to(workspace):
            saved = SavedFile(link=name_of(path.resolve()))
        elif path.is_symlink() or SECRET_PATH.search(str(path.relative_to(root))):
            saved = _MAY_BE_SECRET
        else:
            saved = _saved(path, room, mask)
        files[name_of(path)] = saved
        room -= len(saved.text) + len(saved.base64)
    return SavedWorkspace(
        path=name_of(workspace),
        is_repository=os.path.exists(root / ".git"),
        folders=tuple(map(name_of, folders)),
        files=files,
        user_files=_user_files(workspace, homes, home, mask),
        is_complete=is_complete,
    )


def _user_files(workspace: Path, homes: Homes, home: Path, mask: Mask) -> dict[str, SavedFile]:
    """What requests hold from outside the project."""
    places = user_places(project_root(workspace), homes, home)
    paths = [*_existing([homes.config], _INSTRUCTIONS), *map(Path, memory_files(places["memory"]))]
    for folder, project in folders_of("skills", workspace, homes, home).items():
        paths += () if project else _skill_files(folder)
    files, room = {}, _MAX_BYTES
    for path in paths:
        place = next(name for name, folder in places.items() if path.is_relative_to(folder))
        name = clean_text(f"{place}/{path.relative_to(places[place])}")
        files[name] = saved = _MAY_BE_SECRET if SECRET_PATH.search(name) else _saved(path, room, mask)
        room -= len(saved.text) + len(saved.base64)
    return files


def _skill_files(folder: Path) -> Iterator[Path]:
    """A skill may be a link. No link inside it is followed but its SKILL.md."""
    for page in (*folder.glob("*/SKILL.md"), *folder.glob("*/skill.md")):
        real = page.parent.resolve()
        others = [path for path in _listed(real)[1] if path != real / page.name and not path.is_symlink()]
        yield from (page, *(page.parent / path.relative_to(real) for path in others))


def _existing(folders: list[Path], names: tuple[str, ...]) -> list[Path]:
    return [folder / name for folder in folders for name in names if os.path.isfile(folder / name)]


def _listed(workspace: Path) -> tuple[list[Path], list[Path], bool]:
    """Breadth first, so that a cut costs depth."""
    folders: list[Path] = []
    files: list[Path] = []
    pending = deque([Folder.open(workspace, workspace)])
    is_complete = True
    while pending and (room := MAX_ENTRIES - len(folders) - len(files)) > 0:
        folder = pending.popleft()
        listing = folder.list(room)
        folders += (Path(child.path) for child in listing.folders)
        files += (Path(folder.path, name) for name in listing.files)
        pending += listing.folders
        is_complete &= listing.complete
    return folders, files, is_complete and not pending


def _saved(path: Path, room: int, mask: Mask) -> SavedFile:
    try:
        status = path.stat()
        if status.st_size > min(room, MAX_FILE_BYTES):
            return SavedFile(left_out="too large" if status.st_size > MAX_FILE_BYTES else "over the total size")
        data = path.read_bytes()
    except OSError:
        return SavedFile(left_out="unreadable")
    if _PRIVATE_KEY.search(data) or mask.holds_secret(data):
        return SavedFile(left_out="holds a secret")
    saved = SavedFile(executable=bool(status.st_mode & 0o100), modified=status.st_mtime)
    try:
        return evolve(saved, text=mask.text(data.decode()))
    except UnicodeDecodeError:
        return evolve(saved, base64=b64encode(data).decode())
