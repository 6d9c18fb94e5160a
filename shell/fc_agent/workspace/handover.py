"""Letting a running program outlive us, as `--keep-jobs` does."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_offered: ContextVar["Handover | None"] = ContextVar("handover", default=None)


class Handover:
    """A task offers one around `run_process`. If it is wanted when that is cancelled, the program is not ended.

    It travels with the task, since the layers in between, such as a tool and the sandbox, have no say in it.
    """

    def __init__(self) -> None:
        self.is_wanted = False
        self.pid = 0
        """Of the program, and of its process group, once it is on its own."""
        self.log = ""
        self.failure = ""

    @contextmanager
    def offered(self) -> Iterator[None]:
        token = _offered.set(self)
        try:
            yield
        finally:
            _offered.reset(token)


def hand_over(pid: int, outputs: Sequence[int]) -> bool:
    """Whether the program is now on its own. It would die of a pipe without a reader, so `cat` takes our place."""
    if (handover := _offered.get()) is None or not handover.is_wanted:
        return False
    try:
        with tempfile.NamedTemporaryFile("ab", prefix="fc-agent-job-", suffix=".log", delete=False) as log:
            for output in outputs:
                subprocess.run(
                    ("/bin/sh", "-c", "exec 3<&0; cat <&3 &"),  # Its shell ends at once, so it is no child of ours.
                    stdin=output,
                    stdout=log,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={"PATH": os.defpath},
                    start_new_session=True,
                    check=True,
                )
    except (OSError, subprocess.CalledProcessError) as error:
        handover.failure = str(error)
        return False
    handover.pid, handover.log = pid, log.name
    return True


def handed_over() -> int:
    """The program that this task has left running, or 0. What it needs must not be cleared away."""
    return handover.pid if (handover := _offered.get()) else 0
