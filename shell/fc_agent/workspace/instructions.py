"""Instruction files: those that join the system prompt, and those that wait until a file they are about is touched."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fc_agent.workspace.gitfiles import repository_root
from fc_agent.workspace.ignores import glob_matches
from fc_agent.workspace.markdown import Unusable, markdown_files, read_page, read_start
from fc_core.jsonvalue import clean_text

NAMES = ("AGENTS.md", "CLAUDE.md")
"""Of these, a folder's first that holds anything is taken."""
EXTRAS = (".claude/CLAUDE.md", "CLAUDE.local.md")
_MAX_CHARS = 40_000
_MAX_BYTES = 8 * (_MAX_CHARS + 1)  # Enough in any encoding: a CRLF in UTF-32 takes eight bytes.
_MAX_IMPORT_DEPTH = 5
_CODE = re.compile(r"(?ms)^[ \t]*(`{3,}|~{3,})[^`\n]*$.*?(?:^[ \t]*\1|\Z)|`[^`\n]+`")
_MAX_SCOPE_CHARS = 10_000
_MAX_SCOPE_GLOBS = 1_000
_MAX_SCOPE_BRACES = 8
_MENTION = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s`\0])+)")
_SURELY_A_PATH = re.compile(r"(?i)^(?:~|\.\.?)/|\.(?:md|mdx|txt)$")
_LIBRARIES = frozenset({".git", "node_modules", "site-packages"})

Objection: TypeAlias = Callable[[Path, bool], str | None]
"""Why a file may not be read, given whether it lies outside the project that names it."""


class _Found(NamedTuple):
    path: Path
    text: str
    project: Path | None
    """None for the user's own."""
    depth: int = 0


class _Scoped(NamedTuple):
    file: _Found
    base: Path
    patterns: tuple[str, ...]


class Instructions:
    """Reads each file once, and keeps account of what became of it."""

    def __init__(self, workspace: Path, user_dir: Path, environ: Mapping[str, str], objection: Objection) -> None:
        self.fates: dict[Path, str] = {}
        """For each file met: "used" or "not used", and more about that."""
        self.warnings: list[str] = []
        self._folders = project_folders(Path(os.path.realpath(workspace)))
        self._user_dir, self._claude_dir, self._home = user_dir, claude_folder(environ), environ.get("HOME")
        self._objection = objection
        self._seen: set[str] = set()
        self._visited = set(self._folders)
        self._scoped: list[_Scoped] = []

    def at_start(self) -> str:
        """The user's files, then each folder's from the git root down, then imports, then rules."""
        root, own = self._folders[0], self._claude_dir
        files = [*self._main_file(self._user_dir, None)]
        files += self._read(own / "CLAUDE.md", None) if own else ()
        for folder in self._folders:
            files += self._in_folder(folder)
        files = self._with_imports(files)
        rules = [*self._rules(own / "rules", root, None)] if own else []
        for folder in self._folders:
            rules += self._rules(folder / ".claude" / "rules", folder, root)
        return "\n\n".join(self._fitted(files + self._with_imports(rules)).values())

    def for_file(self, path: Path) -> dict[str, str]:
        """By path, the texts about this file that have not been given before. Call `at_start` first."""
        if path.parent in self._visited and not self._scoped:
            return {}
        root, files = self._folders[0], []
        if not path.is_relative_to(root) or _LIBRARIES.intersection(path.relative_to(root).parts):
            return {}
        for folder in reversed(path.parents):
            if folder.is_relative_to(root) and folder not in self._visited:
                self._visited.add(folder)
                files += [*self._in_folder(folder), *self._rules(folder / ".claude" / "rules", folder, root)]
        due = [rule for rule in self._scoped if _is_in_scope(rule, path)]
        self._scoped = [rule for rule in self._scoped if rule not in due]
        return self._fitted(self._with_imports([*files, *(rule.file for rule in due)]))

    def _in_folder(self, folder: Path) -> Iterator[_Found]:
        yield from self._main_file(folder, self._folders[0])
        for name in EXTRAS:
            yield from self._read(folder / name, self._folders[0])

    def _main_file(self, folder: Path, project: Path | None) -> Iterator[_Found]:
        first, second = (folder / name for name in NAMES)
        yield from (found := self._read(first, project, is_named=False))
        if not found:
            yield from self._read(second, project, is_named=False)
        elif os.path.lexists(second) and not self._is_repeated(second):
            yield from self._beside(found[0], second)

    def _beside(self, first: _Found, second: Path) -> list[_Found]:
        """Often it is a stale copy, so it is taken only if one of the two imports the other."""
        text = ""
        with suppress(Unusable):
            text = read_start(second, first.project, _MAX_BYTES)[0].strip()
        if text in (first.text.strip(), f"@{first.path.name}"):
            self.fates[second] = f"used: it says no more than {first.path.name}"
        elif _imports(text, first.path) or _imports(first.text, second):
            return self._read(second, first.project)
        else:
            self._skip(second, Unusable(f"{first.path.name} comes first. To use both, add @{second.name} to it"))
        return []

    def _read(self, path: Path, project: Path | None, *, is_named: bool = True) -> list[_Found]:
        """The file, if it is there and adds anything. A folder's main file obeys the rules only if it is a link."""
        if not os.path.lexists(path) or self._is_repeated(path):
            return []
        try:
            text, is_whole = read_start(path, project, _MAX_BYTES)
            if is_named or os.path.islink(path):
                self._check(path, None)
        except Unusable as error:
            self._skip(path, error)
            return []
        self._seen.add(os.path.realpath(path))
        if not (text := text.rstrip().lstrip("\n") if is_whole else text):
            self.fates[path] = "not used: it is empty"
        return [_Found(path, text, project)] if text else []

    def _is_repeated(self, path: Path) -> bool:
        if is_repeated := os.path.realpath(path) in self._seen:
            self.fates.setdefault(path, "used: it is a link to a file that is read already")
        return is_repeated

    def _check(self, path: Path, project: Path | None) -> None:
        target = Path(os.path.realpath(path))
        is_outside = project is not None and not target.is_relative_to(project)
        if why := self._objection(target, is_outside) or (path != target and self._objection(path, False)):
            raise Unusable(why)

    def _skip(self, path: Path, error: Unusable) -> None:
        self.fates[path] = f"not used: {error}"
        if (warning := error.warning(path)) not in self.warnings:
            self.warnings.append(warning)

    def _rules(self, folder: Path, base: Path, project: Path | None) -> Iterator[_Found]:
        """Those without a scope. The others are kept for `for_file`."""
        for path in markdown_files(folder, project, self._skip) if os.path.lexists(folder) else ():
            if self._is_repeated(path):
                continue
            try:
                self._check(path, None)
                page = read_page(path, project)
            except Unusable as error:
                self._skip(path, error)
                continue
            found = _Found(path, page.body or page.line("description"), project)
            if patterns := page.items("paths") or page.items("globs"):
                self._scoped.append(_Scoped(found, base, patterns))
                self.fates[path] = f"used: once a file is touched that matches {', '.join(patterns)}"
            else:
                self._seen.add(os.path.realpath(path))
                yield found

    def _with_imports(self, files: list[_Found]) -> list[_Found]:
        """Imports go last, so that they cannot crowd out the files that name them."""
        files = list(files)
        for file in files:  # It grows as imports are found.
            for name in mentions(file.text):
                given = f"{self._home}{name[1:]}" if self._home and name.startswith("~/") else name
                path = Path(os.path.normpath(file.path.parent / given))
                # Most that name no file are people, packages and decorators.
                if os.path.isfile(path) or _SURELY_A_PATH.search(name):
                    files += self._imported(path, file)
        return files

    def _imported(self, path: Path, by: _Found) -> list[_Found]:
        if self._is_repeated(path):
            return []
        try:
            if by.depth == _MAX_IMPORT_DEPTH:
                raise Unusable(f"imports nest at most {_MAX_IMPORT_DEPTH} deep")
            self._check(path, by.project)
            if not os.path.lexists(path):
                raise Unusable("there is no such file")
        except Unusable as error:
            self._skip(path, Unusable(f"{by.path.name} imports it, but {error}"))
            return []
        return [_Found(path, each.text, by.project, by.depth + 1) for each in self._read(path, None)]

    def _fitted(self, files: list[_Found]) -> dict[str, str]:
        texts, used = {}, 0
        for path, content, *_ in files:
            heading = clean_text(f"## Instructions from {path}\n\n")
            if room := max(0, _MAX_CHARS - used - len(heading)):
                texts[clean_text(str(path))] = heading + content[:room]
                used += len(heading) + min(room, len(content)) + len("\n\n")
            self.fates[path] = "used"
            if len(content) > room:
                why = f"instruction files may hold {_MAX_CHARS:,} characters in all"
                self.fates[path] = f"{'used in part' if room else 'not used'}: {why}"
                self.warnings.append(clean_text(f"{path} was {'cut short' if room else 'left out'}: {why}."))
        return texts


def load_instructions(
    workspace: Path, user_dir: Path, environ: Mapping[str, str], objection: Objection
) -> tuple[str, list[str]]:
    """Text for the system prompt, and warnings."""
    instructions = Instructions(workspace, user_dir, environ, objection)
    return instructions.at_start(), instructions.warnings


def mentions(text: str) -> list[str]:
    """Each `@word` outside code, without the punctuation that follows it in a sentence."""
    found = _MENTION.findall(_CODE.sub(" ", text)) if "@" in text else ()
    words = (re.split(r"[#，。、）（：]", word)[0].rstrip(".,;:!?)]*\"'").replace("\\ ", " ") for word in found)
    return list(dict.fromkeys(filter(None, words)))


def _imports(text: str, sibling: Path) -> bool:
    return any(os.path.normpath(name) == sibling.name for name in mentions(text))


def _is_in_scope(rule: _Scoped, path: Path) -> bool:
    import bracex

    if not path.is_relative_to(rule.base):
        return False
    # A rule too many is better than one lost, so patterns that are too much to judge cover every file.
    written = "".join(rule.patterns)
    if len(written) > _MAX_SCOPE_CHARS or any(each.count("{") > _MAX_SCOPE_BRACES for each in rule.patterns):
        return True
    try:
        expanded = (each for given in rule.patterns for each in bracex.iexpand(given, True, _MAX_SCOPE_GLOBS))
        patterns = list(islice(expanded, _MAX_SCOPE_GLOBS + 1))
    except (bracex.ExpansionLimitException, RecursionError):
        return True
    if len(patterns) > _MAX_SCOPE_GLOBS or sum(map(len, patterns)) > _MAX_SCOPE_CHARS:
        return True
    relative = path.relative_to(rule.base).as_posix()

    def covers(pattern: str) -> bool:
        """A pattern that names a folder covers what is in it, and one without a slash holds at any depth."""
        pattern = pattern.removeprefix("./").strip("/")
        itself = pattern if "/" in pattern else f"**/{pattern}"
        return glob_matches(itself, relative) or glob_matches(f"{pattern}/**/*", relative)

    wanted = [each for each in patterns if each and each[0] != "!"]
    return any(map(covers, wanted or ["*"])) and not any(covers(each[1:]) for each in patterns if each[:1] == "!")


def claude_folder(environ: Mapping[str, str]) -> Path | None:
    """Where Claude Code keeps the user's own files."""
    given = environ.get("CLAUDE_CONFIG_DIR") or (environ.get("HOME") and os.path.join(environ["HOME"], ".claude"))
    return Path(os.path.realpath(given)) if given else None


def project_folders(workspace: Path) -> list[Path]:
    """From the git root down to the workspace."""
    root = repository_root(workspace) or workspace
    return [each for each in (*reversed(workspace.parents), workspace) if each.is_relative_to(root)]
