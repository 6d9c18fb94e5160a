"""What compilers and package managers need of the user's home, and how the sandbox gives it to them safely."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from fc_agent.workspace.gitfiles import read_small

_TOOLCHAINS = (
    *(".pyenv", ".nvm", ".volta", ".asdf", ".rbenv", ".rvm", ".rustup", ".sdkman", ".bun", ".deno", ".ghcup", ".opam"),
    *(".cargo/bin", ".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".nix-profile", ".virtualenvs"),
    *(".local/bin", ".local/lib", ".local/pipx", ".cache/pypoetry/virtualenvs", ".cache/node/corepack"),
    *(f".local/share/{name}" for name in ("uv/python", "uv/tools", "pipx", "mise", "fnm", "pnpm", "virtualenvs")),
    *(".gitconfig", ".config/git/config", ".config/git/ignore", ".tool-versions", ".config/mise"),
)
_CACHE_VARIABLES = {
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "PIP_CACHE_DIR": "pip",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "GOCACHE": "go-build",
}
_OWN_IN_CACHE = frozenset((*_CACHE_VARIABLES.values(), "pnpm", "node-gyp", "deno", "composer", "pdm", "fc-agent"))
_DOWNLOADS = (".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".gradle/caches", ".yarn/berry")
"""Builds read these, so they are replaced only where there is a network to fill them from."""
_PNPM_STORE = ".local/share/pnpm/store"
_NPM_SECRET = re.compile(r"(?i)^\s*(//|_|[#;]|key\b|[^=]*(auth|token|password|secret|otp))|://[^/\s]*@")


def toolchain_in(home: Path, environ: Mapping[str, str]) -> Iterator[Path]:
    """The parts of the home that programs need in order to run. They need not exist."""
    yield from (home / name for name in _TOOLCHAINS)
    for folder in map(Path, filter(os.path.isabs, os.get_exec_path(environ))):
        if folder.is_relative_to(home) and folder != home:
            is_installation = folder.parent not in (home, home / ".local") and os.path.isdir(folder.parent / "lib")
            yield folder.parent if is_installation else folder


def private_caches(
    own: Path, home: Path, environ: Mapping[str, str], *, has_network: bool, uses_pnpm: bool
) -> tuple[dict[str, str], dict[Path, str]]:
    """Variables that send package managers to `own`, and folders of the home that give way to ones beside it.

    Nothing outside the sandbox ever reads these, so a command cannot poison what the user installs later.
    """
    shared = own / "shared"
    shared.mkdir(parents=True, exist_ok=True)
    # Other programs keep finding what they have downloaded, such as browsers and models, and still cannot change it.
    theirs = Path(environ.get("XDG_CACHE_HOME") or home / ".cache")
    for name in set(os.listdir(theirs) if os.access(theirs, os.R_OK) else ()) - _OWN_IN_CACHE - set(os.listdir(shared)):
        with suppress(FileExistsError):
            (shared / name).symlink_to(theirs / name)
    variables = {name: str(shared / folder) for name, folder in _CACHE_VARIABLES.items()}
    variables |= {"XDG_CACHE_HOME": str(shared), "UV_LINK_MODE": "copy"}
    replaced = {}
    for name in (_PNPM_STORE, *(_DOWNLOADS if has_network else ())):
        if os.path.isdir(home / name):
            (source := own / name.replace("/", "-")).mkdir(exist_ok=True)
            replaced[Path(os.path.realpath(home / name))] = str(source)
    if has_network and not os.path.isdir(home / "go/pkg"):
        variables["GOMODCACHE"] = str(shared / "go-mod")
    if uses_pnpm:  # npm would warn of this variable. And pnpm refuses a node_modules from a store at another path.
        store = home / _PNPM_STORE if os.path.isdir(home / _PNPM_STORE) else shared / "pnpm-store"
        variables |= dict.fromkeys(("npm_config_store_dir", "pnpm_config_store_dir"), str(store))
    return variables, replaced


def spared_workspace(cache: Path) -> dict[str, str]:
    """Variables for tools that fail when they cannot write into the project, though they are only asked to check it."""
    # pytest keeps its cache under TOX_ENV_DIR. Its own option would be an error beside `-p no:cacheprovider`.
    names = ("TOX_ENV_DIR", "RUFF_CACHE_DIR", "MYPY_CACHE_DIR", "COVERAGE_FILE", "HYPOTHESIS_STORAGE_DIRECTORY")
    return {name: str(cache / name.lower()) for name in names} | {"UV_NO_SYNC": "1"}


def npmrc_without_secrets(path: Path) -> str:
    """It holds tokens, but also the registry, proxy and certificates without which nothing installs."""
    return "".join(line for line in read_small(path).splitlines(keepends=True) if not _NPM_SECRET.search(line))
