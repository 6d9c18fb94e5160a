"""A host that keeps nothing between inputs, as a web handler or a queue's worker must. Any process may take any one."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from functools import reduce
from typing import Any

from attrs import evolve

from fc_core import Policy, State, Transition, apply, decode_record, encode_record, initial_state, step
from fc_core.inputs import Input


class Sessions:
    def __init__(self, path: str, policies: Sequence[Policy[Any]]) -> None:
        self.path, self.policies = path, policies
        self.execute("CREATE TABLE IF NOT EXISTS records (session, seq, record, PRIMARY KEY (session, seq))")
        self.execute("CREATE TABLE IF NOT EXISTS taken (session, effect, PRIMARY KEY (session, effect))")

    def load(self, session: str) -> State:
        rows = self.execute("SELECT record FROM records WHERE session = ? ORDER BY seq", session)
        events = (event for (line,) in rows for event in decode_record(line).unwrap().events)
        return reduce(apply, events, initial_state(self.policies))

    def feed(self, session: str, given: Input) -> Transition:
        """Load, step, save. There is no `Recover`: the open effects have not died, they are with other workers."""
        while True:
            transition = step(self.load(session), evolve(given, at=time.time()))
            record = transition.record
            if not record.events or self.insert("records", session, record.seq, encode_record(record)):
                return transition
            # Another process saved that `seq` first. `step` is pure, so deciding again does no harm.

    def take(self, session: str) -> Any:
        """An open effect that is now the caller's alone to perform, or None. Its outcome goes to `feed`."""
        return next((each for each in self.load(session).open_effects if self.insert("taken", session, each.id)), None)

    def insert(self, table: str, *row: object) -> bool:
        """False if its key is there already."""
        try:
            self.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
        except sqlite3.IntegrityError:
            return False
        return True

    def execute(self, statement: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self.path, timeout=30)) as connection, connection:
            return connection.execute(statement, values).fetchall()
