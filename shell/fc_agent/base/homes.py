"""Where the user's own files live."""

from collections.abc import Mapping
from pathlib import Path

from attrs import frozen


@frozen
class Homes:
    config: Path
    data: Path
    cache: Path

    @classmethod
    def find(cls, environ: Mapping[str, str]) -> "Homes":
        if given := environ.get("FC_AGENT_HOME"):
            home = Path(given).expanduser().absolute()
            return cls(home, home, home / "cache")
        from platformdirs.unix import Unix  # The XDG layout on macOS too, as is usual for terminal programs.

        xdg = Unix("fc-agent")
        return cls(xdg.user_config_path, xdg.user_data_path, xdg.user_cache_path)

    @property
    def settings(self) -> Path:
        return self.config / "settings.json"

    @property
    def sessions(self) -> Path:
        return self.data / "sessions"

    @property
    def logins(self) -> Path:
        """It is not beside the settings, which people commit. Its suffix makes the permissions treat it as secret."""
        return self.data / "logins.key"
