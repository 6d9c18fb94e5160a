"""Failures that a person can act on. Each message says what to do."""


class AgentError(Exception):
    """The base of this package's own errors."""


class SettingsError(AgentError):
    """A setting, option or key is missing or wrong. Nothing ran."""


class SessionError(AgentError):
    """A session is missing, in use, damaged, too new, or closed."""


class StorageError(AgentError):
    """The journal could not be written, so the action did not happen."""


class NoSuchSession(SessionError):
    """The store has no session with this id."""
