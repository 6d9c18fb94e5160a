"""Saves the files that a turn can depend on, as they are when it starts, and builds them again somewhere else."""

import os
import re
import subprocess
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from attrs import evolve

from fc_agent.base.homes import Homes
from fc_agent.providers.keys import is_secret_name
from fc_agent.testing.recording.format import SavedFile, SavedWorkspace, damaged
from fc_agent.testing.recording.masking import Mask
from fc_agent.workspace.folders import folders_of, memory_files, memory_folder
from fc_agent.workspace.gitfiles import repository_root
from fc_agent.workspace.walk import Folder
from fc_core.jsonvalue import clean_text

_MAX_FILE_BYTES = 1_000_000
_MAX_BYTES = 20_000_000
_MAX_ENTRIES = 10_000
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md")
_SECRET_PATH = re.compile(
    r"(?:^|/)(?:\.env(?:rc|\.(?!example$|sample$|template$)[^/]+)?|[^/]+\.(?:env|pem|key|p12|pfx|jks|keystore|tfvars)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)|\.(?:netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)"
    r"|(?:credentials|secrets)(?:\.(?:json|ya?ml|toml))?|\.(?:ssh|aws|gnupg|kube|docker)/.*)$",
    re.IGNORECASE,
)
_MAY_BE_SECRET = SavedFile(left_out="may hold secrets")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_ASSIGNMENT = re.compile(r"""^(?:export )?(\w+) *= *["']?([^\s"']+)""", re.MULTILINE)


def project_root(workspace: Path) -> Path:
    return repository_root(workspace) or workspace


def capture(workspace: Path, homes: Homes, home: Path, mask: Mask) -> SavedWorkspace:
    """Also teaches `mask` the secrets in the files that it leaves out, since the model may come to read them."""
    root = project_root(workspace)
    folders, paths, is_complete = _listed(workspace)
    above = [folder for folder in workspace.parents if folder.is_relative_to(root)]
    paths += _existing(above, (*_INSTRUCTIONS, ".gitignore"))
    for folder, project in folders_of("skills", workspace, homes, home).items():
        if project and not folder.is_relative_to(workspace):
            paths += (path for path in _skill_files(folder) if path.resolve().is_relative_to(root))
    for path in {*paths, *workspace.glob(".env*")}:
        if _SECRET_PATH.search(path.name) and path.is_file():
            with suppress(FileNotFoundError, PermissionError), path.open(errors="replace") as file:
                pairs = _ASSIGNMENT.findall(file.read(_MAX_FILE_BYTES))
                mask.add_secrets(value for name, value in pairs if is_secret_name(name))

    def name_of(path: Path) -> str:
        return clean_text(str(PurePosixPath(root.name or "root", path.relative_to(root))))

    files, room = {}, _MAX_BYTES
    for path in paths:
        if path.is_symlink() and path.resolve().is_relative_to(workspace):
            saved = SavedFile(link=name_of(path.resolve()))
        elif path.is_symlink() or _SECRET_PATH.search(str(path.relative_to(root))):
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


def _user_places(root: Path, homes: Homes, home: Path) -> dict[str, Path]:
    """Each may lie inside the next."""
    return {"memory": memory_folder(homes, root), "config": homes.config, "home": home.resolve()}


def _user_files(workspace: Path, homes: Homes, home: Path, mask: Mask) -> dict[str, SavedFile]:
    """What requests hold from outside the project."""
    places = _user_places(project_root(workspace), homes, home)
    paths = [*_existing([homes.config], _INSTRUCTIONS), *map(Path, memory_files(places["memory"]))]
    for folder, project in folders_of("skills", workspace, homes, home).items():
        paths += () if project else _skill_files(folder)
    files, room = {}, _MAX_BYTES
    for path in paths:
        place = next(name for name, folder in places.items() if path.is_relative_to(folder))
        name = clean_text(f"{place}/{path.relative_to(places[place])}")
        files[name] = saved = _MAY_BE_SECRET if _SECRET_PATH.search(name) else _saved(path, room, mask)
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
    while pending and (room := _MAX_ENTRIES - len(folders) - len(files)) > 0:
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
        if status.st_size > min(room, _MAX_FILE_BYTES):
            return SavedFile(left_out="too large" if status.st_size > _MAX_FILE_BYTES else "over the total size")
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


def inside(folder: Path, name: str) -> Path:
    """A recording may come from anyone, so its paths must not lead out."""
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or "\0" in name or {"..", ".git"} & {each.lower() for each in path.parts}:
        raise damaged(f"{name!r} is not a path in its workspace")
    return folder / path


def restore(saved: SavedWorkspace, parent: Path, homes: Homes, home: Path, mask: Mask) -> None:
    root = parent / inside(Path(), saved.path).parts[0]
    places = _user_places(root, homes, home)
    files = {inside(parent, name): file for name, file in saved.files.items()}
    for name, file in saved.user_files.items():
        place, _, below = name.partition("/")
        if place not in places:
            raise damaged(f"{name!r} is not one of a user's files")
        files[inside(places[place], below)] = file
    try:
        for folder in (*(inside(parent, name) for name in (saved.path, *saved.folders)), *(p.parent for p in files)):
            folder.mkdir(parents=True, exist_ok=True)
        for path, file in files.items():
            if file.link:
                path.symlink_to(os.path.relpath(inside(parent, file.link), path.parent))
                continue
            path.write_bytes(b64decode(file.base64) or mask.expand(file.text).encode())
            path.chmod(0o755 if file.executable else 0o644)
            os.utime(path, (file.modified, file.modified))
    except (OSError, ValueError, OverflowError) as error:
        raise damaged(f"its workspace cannot be built: {error}") from None
    if saved.is_repository:
        (root / ".git").mkdir()
        with suppress(OSError):  # Without git, the empty folder still marks the root.
            path_only = {"PATH": os.environ.get("PATH", os.defpath)}
            subprocess.run(["git", "init", "-q"], cwd=root, env=path_only, capture_output=True, check=False)


def omissions(saved: SavedWorkspace) -> str:
    files = {**saved.files, **saved.user_files}
    left_out = [f"{name.partition('/')[2]} ({file.left_out})" for name, file in files.items() if file.left_out]
    named = left_out[:10] + [f"{len(left_out) - 10} more, named in workspace.json"] * (len(left_out) > 10)
    beyond = [] if saved.is_complete else [f"all beyond the first {_MAX_ENTRIES:,} files and folders"]
    return ", ".join([*named, *beyond, "git's history and what git ignores"])
