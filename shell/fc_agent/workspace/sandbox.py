"""Confining a command with bubblewrap.

For each command, every path that matters gets a view: writable, read-only or hidden. The deepest one decides, and the
views become mounts. So the kernel enforces the permission rules on paths, whatever program opens them.
"""

import os
import re
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from fc_agent.base.homes import Homes
from fc_agent.workspace.gitfiles import lineage, repository_root
from fc_agent.workspace.guarded import (
    Watch,
    as_path,
    git_storage,
    guarded_by_git,
    guarded_in,
    nested_repositories,
    real,
    set_aside,
    stand_in,
)
from fc_agent.workspace.handover import handed_over
from fc_agent.workspace.loopback import Loopback
from fc_agent.workspace.processes import StartError, git_settings, run_process
from fc_agent.workspace.ruled import Finder, Found
from fc_agent.workspace.sandbox_settings import SandboxSettings
from fc_agent.workspace.toolchains import npmrc_without_secrets, private_caches, spared_workspace, toolchain_in
from fc_core.jsonvalue import digest
from fc_core.policies.permissions.access import Access
from fc_core.policies.permissions.judgement import Judge, is_secret

_View: TypeAlias = Literal["writable", "read-only", "hidden"]

# No --die-with-parent: that follows the thread that started bwrap, and trio retires idle threads. No --new-session:
# `run_process` gives a session without a terminal, and ends the sandbox by killing its first process in that session.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
_CREDENTIALS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".password-store", ".pki", ".mozilla"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".vault-token", ".s3cfg", ".boto"),
    *(".env", ".Xauthority", ".bash_history", ".zsh_history", ".claude.json", ".claude/.credentials.json"),
    *(".codex/auth.json", ".gemini", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".terraform.d/credentials.tfrc.json"),
    *(".cache/huggingface/token", ".local/share/keyrings"),
)
_CREDENTIALS_IN_CONFIG = ("gh", "glab-cli", "gcloud", "git/credentials", "rclone", "op", "sops", "google-chrome")
_FILE_TROUBLE = r"(?i)Read-only file system|Device or resource busy|Permission denied|EROFS|EACCES|(?m:^bwrap: )"
_HARMLESS = r"(?m)^warning: could not open directory .*"
"""Git says so of each hidden folder whenever it looks for new files, and goes on."""
_NETWORK_TROUBLE = (
    r"(?i)network is unreachable|resolve host|name resolution|Connection refused|(failed to|n.t) connect to"
    r"|EAI_AGAIN|ECONNREFUSED|ENETUNREACH|dns error"
)
_TMP = Path("/tmp")
_MAX_MOUNTS = 2_000
"""bwrap takes 9,000 arguments."""

_probed: dict[str, str] = {}
"""For each bwrap that this process has tried: why it does not work, or ""."""


def find_bwrap(environ: Mapping[str, str], workspace: Path) -> str | None:
    """Never one that the project supplies, or that a command could have written."""
    folders = [each for each in os.get_exec_path(environ) if os.path.isabs(each)]
    outside = [each for each in folders if not real(Path(each)).is_relative_to(workspace)]
    return shutil.which("bwrap", path=os.pathsep.join(outside))


async def why_unavailable(bwrap: str | None) -> str:
    """Empty if the sandbox works here. Only running it can tell."""
    if sys.platform != "linux":
        return "There is no sandbox for this system yet."
    if bwrap is None:
        return "bwrap is not on the PATH. Install bubblewrap."
    if bwrap not in _probed:
        said = bytearray()
        try:
            argv = [bwrap, *_ISOLATION, "/bin/sh", "-c", ":"]
            ended = await run_process(argv, cwd=Path("/"), env={}, on_output=said.extend, timeout_s=20)
            why = said.decode(errors="replace").strip()[:300] or f"exit code {ended.code}"
            _probed[bwrap] = f"bwrap cannot run here ({why}). It needs user namespaces." if ended.code else ""
        except StartError as error:
            _probed[bwrap] = str(error)
    return _probed[bwrap]


def hint_for(output: str, settings: SandboxSettings, is_read_only: bool, can_ask: bool = True) -> str:
    """A line for the model, if a command's output suggests that the sandbox stood in its way."""
    is_about_files = re.search(_FILE_TROUBLE, re.sub(_HARMLESS, "", output))
    if not (is_about_files or ((is_read_only or not settings.network) and re.search(_NETWORK_TROUBLE, output))):
        return ""
    if is_read_only:
        return (
            "[Sandbox: in this mode only /tmp is writable, there is no network, and secret files and most of the home "
            "are hidden. Work within that, or say in your answer what should be run.]"
        )
    way_out = "ask with outside_sandbox, or" if can_ask else "say so in your answer:"
    if is_about_files:
        return (
            "[Sandbox: only the workspace and /tmp are writable, without git's config, hooks and what rules deny. "
            "Secret and denied files are hidden, so name files to git add. If that is the cause, "
            f"{way_out} the user can pass --add-dir.]"
        )
    return (
        f"[Sandbox: no network, only a localhost shared with your jobs. If that is the cause, {way_out} "
        "the user can pass --network (sandbox.network).]"
    )


class Terms(NamedTuple):
    """What the permissions say of one command."""

    judge: Judge
    is_read_only: bool = False
    """It gets the sandbox of `plan` and `explore`."""
    granted: Access = Access()
    """What its call was seen to touch, and was permitted to."""
    scripts: Sequence[str] = ()
    """Of hooks and servers, which run outside the sandbox."""
    found: Found = Found([], [], True)

    @property
    def may_write(self) -> bool:
        """A command that plainly only reads gets a read-only workspace too, which needs far fewer mounts."""
        return not (self.is_read_only or self.granted.only_reads)


class Sandbox:
    """One for each agent, whose commands share a private /tmp and a private loopback."""

    def __init__(self, workspace: Path, homes: Homes, environ: Mapping[str, str], keeps_caches: bool = False) -> None:
        self.bwrap = find_bwrap(environ, workspace)
        self._workspace, self._homes, self._environ, self._keeps_caches = workspace, homes, environ, keeps_caches
        self._home = real(Path(environ.get("HOME") or os.path.expanduser("~")))
        self._scratch: Path | None = None
        self._loopback: Loopback | None = None
        self._finder: tuple[object, Finder] | None = None
        self._nested: list[Path] | None = None
        self._preparing = threading.Lock()
        self._told: set[str] = set()

    def prepared(self, terms: Terms, settings: SandboxSettings) -> Terms:
        """The part of the work that may take a while, for a thread. Raises StartError."""
        assert self.bwrap is not None
        judge = terms.judge
        ruled = (rule for rule in judge.deny + judge.ask if rule.family in ("read", "edit"))
        patterns = [rule.pattern or "//" for rule in ruled]
        with self._preparing, _before_the_start():
            if self._loopback is None and not (settings.network or terms.is_read_only):
                self._loopback = Loopback(self.bwrap)
            if self._finder is None or self._finder[0] != (patterns, judge.places):
                self._finder = (patterns, judge.places), Finder(patterns, judge.places)
            found = self._finder[1].search()
            # Only once: a repository that a command makes is the command's to configure.
            if self._nested is None and terms.may_write:
                self._nested = nested_repositories(self._workspace, found.repositories)
            return terms._replace(found=found)

    @contextmanager
    def around(
        self, argv: Sequence[str], settings: SandboxSettings, tell: Callable[[str], None], terms: Terms | None = None
    ) -> Iterator[list[str]]:
        """Gives the command line to run within the block. Raises StartError, and never falls back."""
        assert self.bwrap is not None
        is_read_only = terms is not None and terms.is_read_only
        may_write, has_network = terms is None or terms.may_write, settings.network and not is_read_only
        with ExitStack() as cleanup:
            with _before_the_start():
                if may_write:
                    cleanup.enter_context(stand_in(self._workspace / ".fc-agent"))
                plan = self._plan(settings, terms)
                variables = {"TMPDIR": "/tmp"} | (self._furnish(plan, argv, has_network, terms) if terms else {})
                watch = Watch(plan.guarded, self._workspace) if may_write else None
                mounts = list(plan.mounts(str(self._own("tmp"))))
            joining = self._loopback.prefix if self._loopback and not (has_network or is_read_only) else []
            if self._loopback and not (self._loopback.prefix or has_network or is_read_only):
                self._tell_once(tell, "nsenter does not work here, so each command has a localhost of its own.")
            if terms and not terms.found.is_complete:
                self._tell_once(tell, "a rule's wildcard covers too many folders, so the deepest are not enforced.")
            network = ["--share-net"] if has_network or joining else []
            environment = [word for pair in variables.items() for word in ("--setenv", *pair)]
            place = ["--chdir", str(self._workspace)]
            try:
                yield [*joining, self.bwrap, *_ISOLATION, *network, *mounts, *environment, *place, "--", *argv]
            finally:
                if handed_over():
                    self._scratch = None  # It holds the kept program's /tmp now.
                for line in (*watch.undo(), *self._undo_denied(terms)) if watch else ():
                    tell(line)

    def is_private(self, path: str, judge: Judge, is_written: bool) -> bool:
        """Whether a command that names this path gets the sandbox's own /tmp, and none of the user's files."""
        if not (path == "/tmp" or path.startswith("/tmp/")):
            return False
        shown = [self._workspace, *map(Path, judge.places.added), self._homes.data, *self._needed(False)]
        if any(each.parts[:3] == Path(path).parts[:3] or each == _TMP for each in shown):
            return False
        own = self._own("tmp") / os.path.relpath(path, _TMP)
        return is_written or not os.path.exists(path) or path == "/tmp" or (own.is_file() and own.stat().st_size > 0)

    def close(self) -> None:
        if self._loopback is not None:
            self._loopback.close()
            self._loopback = None
        if self._scratch is None:
            return
        for folder, below, _ in os.walk(self._scratch):  # Some tools leave read-only folders.
            for path in (os.path.join(folder, name) for name in below):
                with suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, stat.S_IRWXU)
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch = None

    def _own(self, name: str, mode: int = 0o700) -> Path:
        """A folder that lasts as long as this sandbox."""
        self._scratch = self._scratch or real(Path(tempfile.mkdtemp(prefix="fc-agent-tmp-")))
        if not os.path.isdir(folder := self._scratch / name):
            folder.mkdir(mode)
        return folder

    def _tell_once(self, tell: Callable[[str], None], line: str) -> None:
        if line not in self._told:
            self._told.add(line)
            tell(line)

    def _plan(self, settings: SandboxSettings, terms: Terms | None) -> "_Plan":
        is_read_only, may_write = terms is not None and terms.is_read_only, terms is None or terms.may_write
        added = terms.judge.places.added if terms else ()
        roots = [self._workspace, *_existing(map(self._named, (*added, *settings.writable)))]
        plan = _Plan(dict.fromkeys(_existing(map(as_path, ("/run", "/var/run"))), "hidden"))
        views, secrets = plan.views, [path for path in _existing(self._secrets(settings)) if path not in roots]
        needed = [*self._needed(settings.network)]
        if terms:
            # A folder in /run or /tmp may hold a socket that leads out.
            granted = (
                path for path in map(Path, terms.granted.reads) if path.is_file() or path.is_relative_to(self._home)
            )
            needed += [path for path in granted if not any(map(path.is_relative_to, secrets))]
        if is_read_only:
            needed += toolchain_in(self._home, self._environ)
        for path in _existing(needed):
            is_covered = path.parts[1:2] in (("tmp",), ("run",)) and len(path.parts) > 2
            is_covered = is_covered or (is_read_only and self._home in lineage(path))
            if is_covered and set(roots).isdisjoint(lineage(path)):
                views[path] = "read-only"
        if terms and is_read_only and str(self._home) not in ("/", *terms.granted.reads) and self._home.is_dir():
            views[self._home] = "hidden"
        storage = git_storage(self._workspace)
        views |= dict.fromkeys([*roots, *([storage] if storage else [])], "writable" if may_write else "read-only")
        views |= {path: "hidden" for path in secrets if plan.view_of(path) != "hidden"}
        if may_write:
            self._guard(plan, roots, terms.scripts if terms else ())
        if terms:
            self._apply_rules(plan, roots, terms)
        plan.pin([*map(_parent, views), *map(real, set(map(_parent, plan.guarded)))])
        return plan

    def _guard(self, plan: "_Plan", roots: list[Path], scripts: Sequence[str]) -> None:
        paths = [self._homes.config / "settings.json", self._homes.data / "trust", *map(Path, scripts)]
        paths += [path for root in roots if root.is_dir() for path in guarded_in(root, self._home)]
        nested = (root for root in self._nested or () if os.path.lexists(root / ".git"))
        paths += [path for root in nested for path in guarded_by_git(root, self._home)]
        plan.guarded = [
            path for path in paths if plan.view_of(path) == "writable" or plan.view_of(real(path)) == "writable"
        ]
        plan.views |= {path: "read-only" for path in _existing(plan.guarded) if plan.view_of(path) == "writable"}

    def _apply_rules(self, plan: "_Plan", roots: list[Path], terms: Terms) -> None:
        """A deny rule always holds. What only asks is lifted for a call that named it, and so has been approved."""
        judge, granted = terms.judge, terms.granted
        asks = tuple(rule for rule in judge.ask if rule.pattern is not None)
        reads, writes = granted.reads + granted.read_as, granted.writes + granted.written_as
        denied = {family: judge.restricting(judge.deny, family) for family in ("read", "edit")}
        asked = {family: judge.restricting(asks, family) for family in ("read", "edit")}

        def is_barred(family: str, path: str, named: tuple[str, ...]) -> bool:
            if denied[family].matching(path):
                return True
            asks = asked[family].matching(path) or (
                is_secret(path) and not judge.names(family, path) and os.path.isfile(path)
            )
            return bool(asks) and not any(f"{each}/".startswith(f"{path}/") for each in named)

        barred: dict[Path, _View] = dict.fromkeys(map(Path, terms.found.closed), "hidden")
        for path in terms.found.paths:
            # Without the system's own files nothing could run, so a rule on everything gets the user's.
            for target in _existing([*roots, self._home] if path == "/" else [as_path(path)]):
                # A secret file that may be written may be read: `>>` must find what is there.
                if is_barred("read", path, reads + writes if is_secret(path) else reads):
                    barred[target] = "hidden"
                elif is_barred("edit", path, writes):
                    barred.setdefault(target, "read-only")
        plan.restrict(barred)
        plan.sealed = {
            path for path, view in barred.items() if view == "hidden" and path not in lineage(self._workspace)
        }
        if self._workspace not in plan.views and plan.view_of(self._workspace) == "hidden":
            plan.views[self._workspace] = "hidden"  # The command has to start somewhere.

    def _furnish(self, plan: "_Plan", argv: Sequence[str], has_network: bool, terms: Terms) -> dict[str, str]:
        """Adds caches and stand-ins to the plan, and returns the variables that go with them."""
        own = real(self._homes.cache) / "sandbox" / digest(os.fsencode(self._workspace))[:16]
        if not self._keeps_caches or terms.is_read_only or plan.sealed.intersection(lineage(own)):
            own = self._own("caches")
        uses_pnpm = any("pnpm" in word for word in argv) or os.path.exists(self._workspace / "pnpm-lock.yaml")
        variables, replaced = private_caches(
            own, self._home, self._environ, has_network=has_network, uses_pnpm=uses_pnpm
        )
        plan.views[own / "shared"] = "writable"
        if terms.is_read_only:
            variables |= spared_workspace(own / "shared")
        for path, source in replaced.items():
            if plan.view_of(path) == "read-only" and not terms.is_read_only:
                plan.views[path], plan.sources[path] = "writable", source
        if plan.views.get(npmrc := real(self._home / ".npmrc")) == "hidden" and npmrc not in plan.sealed:
            if not (copy := self._own("stand-ins") / "npmrc").exists():
                copy.write_bytes(os.fsencode(npmrc_without_secrets(npmrc)))
            plan.sources[npmrc] = str(copy)
        plan.sources |= {path: self._unreadable_like(path) for path in plan.sealed if path in plan.views}
        if plan.sealed:
            # Git then goes by size and time alone, and does not take a stand-in for a change to a tracked file.
            settings = {"core.fsmonitor": "false", "core.checkStat": "minimal", "core.trustctime": "false"}
            variables |= git_settings(self._environ, settings)
        if not has_network:
            variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1")
        return variables

    def _unreadable_like(self, path: Path) -> str:
        """A stand-in that cannot be opened. An empty one would pass for the real file, and git would commit it."""
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return str(self._own("sealed", 0))
        size, seconds, runs = status.st_size, int(status.st_mtime), status.st_mode & stat.S_IXUSR
        if not os.path.exists(copy := f"{self._own('stand-ins')}/{size}-{seconds}-{runs}"):
            with open(copy, "wb") as file:
                file.truncate(size)
            os.utime(copy, (seconds, seconds))
            os.chmod(copy, runs)
        return copy

    def _undo_denied(self, terms: Terms | None) -> Iterator[str]:
        """No mount can keep a command from making a new file that an Edit rule denies."""
        if terms is None or self._finder is None:
            return
        judge = terms.judge
        if not (denied := judge.restricting(judge.deny, "edit")).rules:
            return
        roots = tuple(f"{root.rstrip('/')}/" for root in (judge.places.workspace, *judge.places.added))
        for path in sorted(set(self._finder[1].search().paths) - set(terms.found.paths)):
            if path.startswith(roots) and (rule := denied.matching(path)) and os.path.lexists(path):
                if judge.bars_reading(path) or is_secret(path):  # Under another name it could be read.
                    yield f"{path} appeared during a sandboxed command, though {rule.text} denies it."
                else:
                    yield set_aside(Path(path), f"is denied by {rule.text}")

    def _needed(self, has_network: bool) -> Iterator[Path]:
        """What commands must still read, should it lie in /tmp or /run."""
        yield from (self._home, repository_root(self._workspace) or self._workspace)
        for folder in filter(os.path.isabs, os.get_exec_path(self._environ)):
            if not folder.startswith(("/usr/", "/bin", "/sbin")):
                yield _parent(as_path(folder)) if os.path.exists(f"{folder}/../pyvenv.cfg") else as_path(folder)
        if has_network:
            yield Path("/etc/resolv.conf")

    def _secrets(self, settings: SandboxSettings) -> list[Path]:
        return [*self._credentials, *map(self._named, settings.hidden)]

    @cached_property
    def _credentials(self) -> list[Path]:
        homes, config = self._homes, Path(self._environ.get("XDG_CONFIG_HOME") or self._home / ".config")
        return [
            *(self._home / name for name in _CREDENTIALS),
            *(config / name for name in _CREDENTIALS_IN_CONFIG),
            *(homes.config, homes.data, homes.cache, homes.config / "settings.json", homes.sessions, homes.logins),
            *(Path(self._environ[name]) for name in ("SSH_AUTH_SOCK",) if self._environ.get(name)),
        ]

    def _named(self, given: str) -> Path:
        return self._home / given[2:] if given == "~" or given.startswith("~/") else self._workspace / given


def _existing(paths: Iterable[Path]) -> list[Path]:
    """With links resolved. Asking the kernel is several times quicker than `realpath`."""
    found = []
    for path in paths:
        if os.access(path, os.F_OK):
            with suppress(FileNotFoundError):
                held = os.open(path, os.O_PATH)
                resolved = os.readlink(f"/proc/self/fd/{held}")
                os.close(held)
                found.append(as_path(resolved))
    return found


@contextmanager
def _before_the_start() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise StartError(f"Nothing ran: the sandbox could not be prepared: {error}") from error


class _Plan:
    """How one command sees the disk."""

    def __init__(self, views: dict[Path, _View]) -> None:
        self.views = views
        self.guarded: list[Path] = []
        """What could get code run later, and lies where the command can write."""
        self.sealed: set[Path] = set()
        """What is hidden by a rule, or as a secret file. These get a stand-in that cannot be opened."""
        self.sources: dict[Path, str] = {}
        """What is shown in place of a path."""

    def view_of(self, path: Path) -> _View:
        return _nearest(self.views, path) or "read-only"

    def restrict(self, barred: Mapping[Path, _View]) -> None:
        """Unlike other views, these also hold for all that is deeper."""
        for path in sorted(barred, key=lambda path: len(path.parts)):
            if (view := self.view_of(path)) != "hidden" and view != barred[path] and _is_shown(path, self.views):
                self.views[path] = barred[path]
        hidden = {path: view for path, view in barred.items() if view == "hidden"}
        for path in list(self.views) if barred else ():
            if _nearest(hidden, _parent(path)):
                del self.views[path]
            elif self.views[path] == "writable" and _nearest(barred, path):
                self.views[path] = "read-only"

    def pin(self, folders: Iterable[Path]) -> None:
        """A mount point cannot be renamed. Any other folder could be, taking a protected file away from its rule."""
        for folder in {each for deepest in set(folders) for each in lineage(deepest)}:
            if self.view_of(folder) == "writable" and folder.is_dir():
                self.views[folder] = "writable"

    def mounts(self, temporary: str) -> Iterator[str]:
        views = self.views
        if len(views) > _MAX_MOUNTS:
            raise ValueError(
                f"the rules on paths and the secret files need {len(views):,} mounts, and {_MAX_MOUNTS:,} fit. "
                "Name folders in the rules instead of many files."
            )
        if _TMP not in views:
            # Mount points are not made in the private /tmp, where a command could swap them for links.
            tops = {lineage(path)[-3] for path in views if path.parts[1:2] == ("tmp",)}
            views = {path: views.get(path, "hidden") for path in (*tops, *views)}
        emptied: list[Path] = []
        for path in sorted({_TMP, *views}, key=lambda path: path.parts):
            if path not in views:
                yield from ("--bind", temporary, str(path))
            elif views[path] == "hidden" and path not in self.sources and path.is_dir():
                if next((each for each in lineage(path)[1:] if each in views), None) in emptied:
                    yield from ("--dir", str(path))  # The folder above hides it already, and each mount takes time.
                else:
                    emptied.append(path)
                    yield from ("--tmpfs", str(path))
            else:
                source = self.sources.get(path) or (os.devnull if views[path] == "hidden" else str(path))
                yield from ("--bind" if views[path] == "writable" else "--ro-bind", source, str(path))
        for path in emptied:
            yield from ("--remount-ro", str(path))


def _parent(path: Path) -> Path:
    return lineage(path)[:2][-1]


def _nearest(views: Mapping[Path, _View], path: Path) -> _View | None:
    return next(filter(None, map(views.get, lineage(path))), None)


def _is_shown(path: Path, views: Mapping[Path, _View]) -> bool:
    """Of the real /tmp, a command sees only what has a view."""
    return path.parts[1:2] != ("tmp",) or _nearest(views, path) is not None
