"""One private network for all of an agent's commands, so that a server in one answers a client in another."""

import os
import shutil
import subprocess
import weakref
from contextlib import ExitStack

_SYSTEM_PATH = "/usr/bin:/bin:/run/current-system/sw/bin"
_SHELL = ("--ro-bind", "/", "/", "--", "/bin/sh", "-c")


class Loopback:
    """Two open files keep its namespaces alive, so no process has to. Making one blocks."""

    def __init__(self, bwrap: str) -> None:
        self.prefix: list[str] = []
        """Runs a program in there. Empty if this system cannot, and each command then has a network of its own."""
        self._files = ExitStack()
        # Also for one that a thread finishes making after its agent has closed.
        self.close = weakref.finalize(self, self._files.close)
        if (nsenter := shutil.which("nsenter", path=_SYSTEM_PATH)) is None:
            return
        maker = [bwrap, "--unshare-user", "--unshare-net", *_SHELL, "echo $$; read _"]
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(maker, stdin=pipe, stdout=pipe, stderr=quiet, env={}, start_new_session=True) as made:
            if not (made.stdout and (pid := made.stdout.readline().strip()).isdigit()):
                return
            prefix = [nsenter, "--preserve-credentials"]
            for kind in ("user", "net"):
                held = os.open(f"/proc/{int(pid)}/ns/{kind}", os.O_RDONLY)
                self._files.callback(os.close, held)
                prefix.append(f"--{kind}=/proc/{os.getpid()}/fd/{held}")
        trial = [*prefix, bwrap, "--unshare-user", *_SHELL, ":"]
        if subprocess.run(trial, stdin=quiet, capture_output=True, env={}, check=False).returncode == 0:
            self.prefix = prefix
