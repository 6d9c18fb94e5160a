"""How the servers that share a database tell whether a session's writer is still there.

A writer picks a random number, its claim, and holds a lock of that name. The lock ends with its process, so a session
is free as soon as its writer is killed: no lease has to run out, and no clocks have to agree. The lock only says who is
alive. What keeps a second writer out is the claim in the session's row, which every write checks.
"""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import BigInteger, Connection, Engine, event, func, literal, select, text
from sqlalchemy.exc import DBAPIError

from fc_agent.base.atomic import make_private_directory

_SETUP = int.from_bytes(b"fc-agent")
_KEEPALIVES = "SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
"""So that the server notices within 30 s when a writer's whole machine has gone."""


class FileClaims:
    """For SQLite: locked files, in a folder beside the database."""

    def __init__(self, database: Path) -> None:
        self._database, self._folder = database, database.with_name(f"{database.name}-claims")
        self._held: dict[int, int] = {}

    def hold(self, claim: int) -> None:
        self._held[claim] = lock = os.open(self._folder / str(claim), os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX)

    def release(self, claim: int) -> None:
        if (lock := self._held.pop(claim, None)) is not None:
            with suppress(OSError):
                (self._folder / str(claim)).unlink()
            os.close(lock)

    def is_held(self, claim: int, connection: Connection) -> bool:
        try:
            with (self._folder / str(claim)).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.unlink(file.name)  # A killed writer left it.
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def renew(self) -> None:
        """A lock on a file is never lost."""

    @contextmanager
    def setting_up(self, engine: Engine) -> Iterator[Connection]:
        make_private_directory(self._folder)
        with open(self._folder / "setup", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self._database.exists():
                self._database.touch(0o600)
            with engine.begin() as connection:
                connection.execute(text("PRAGMA journal_mode=WAL"))  # Readers and the writer do not block each other.
                yield connection


class AdvisoryClaims:
    """For PostgreSQL: advisory locks. One connection holds all of a store's, however many sessions are open."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._mutex = engine, threading.Lock()
        self._held: set[int] = set()
        self._connection: Connection | None = None
        self._is_in_doubt = is_in_doubt = threading.Event()
        """A connection of the pool has broken, so this one may have too."""
        event.listen(engine, "invalidate", lambda *_: is_in_doubt.set())
        event.listen(engine, "connect", _keep_alive)

    def hold(self, claim: int) -> None:
        with self._mutex:
            self._call("pg_advisory_lock", claim)
            self._held.add(claim)

    def release(self, claim: int) -> None:
        with self._mutex:
            if claim in self._held:
                self._held.remove(claim)
                with suppress(DBAPIError):  # Then the connection is gone, and its locks with it.
                    self._call("pg_advisory_unlock", claim)
            if not self._held and self._connection is not None:
                self._connection.close()
                self._connection = None

    def is_held(self, claim: int, connection: Connection) -> bool:
        # Shared, so that two who only look do not take each other for the writer.
        is_free = func.pg_try_advisory_xact_lock_shared(literal(claim, BigInteger))
        return claim in self._held or not connection.scalar(select(is_free))

    def renew(self) -> None:
        """After the server has restarted, take the locks again before anyone finds their sessions free."""
        if self._is_in_doubt.is_set():
            with self._mutex:
                self._call("pg_backend_pid")
                self._is_in_doubt.clear()

    @contextmanager
    def setting_up(self, engine: Engine) -> Iterator[Connection]:
        with engine.begin() as connection:
            connection.execute(select(func.pg_advisory_xact_lock(_SETUP)))
            yield connection

    def _call(self, function: str, *arguments: int) -> None:
        statement = select(getattr(func, function)(*(literal(each, BigInteger) for each in arguments)))
        if self._connection is not None:
            try:
                self._connection.execute(statement)
                return
            except DBAPIError:
                self._disconnect()
        self._connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        try:
            for claim in self._held:
                self._connection.execute(select(func.pg_advisory_lock(literal(claim, BigInteger))))
            self._connection.execute(statement)
        except DBAPIError:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.invalidate()  # One that may still have locks must not go back to the pool.
            connection.close()


def _keep_alive(connection: Any, _: object) -> None:
    connection.execute(_KEEPALIVES)
    connection.commit()
