"""One private network for all of an agent's commands, so that a server in one answers a client in another."""

import os
import subprocess
from contextlib import ExitStack


class Loopback:
    """Two open files keep its namespaces alive, so no process has to. Making one blocks."""

    def __init__(self, bwrap: str, nsenter: str | None) -> None:
        self.prefix: list[str] = []
        """Runs a program in there. Empty if this system cannot, and each command then has a network of its own."""
        self._files = ExitStack()
        if nsenter is None:
            return
        maker = [
            bwrap,
            "--unshare-user",
            "--unshare-net",
            "--ro-bind",
            "/",
            "/",
            "--",
            "/bin/sh",
            "-c",
            "echo $$; read _",
        ]
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(maker, stdin=pipe, stdout=pipe, stderr=quiet, env={}, start_new_session=True) as made:
            if not (made.stdout and (pid := made.stdout.readline().strip()).isdigit()):
                return
            prefix = [nsenter, "--preserve-credentials"]
            for kind in ("user", "net"):
                held = os.open(f"/proc/{int(pid)}/ns/{kind}", os.O_RDONLY)
                self._files.callback(os.close, held)
                prefix.append(f"--{kind}=/proc/{os.getpid()}/fd/{held}")
        trial = [*prefix, bwrap, "--unshare-user", "--ro-bind", "/", "/", "--", "/bin/sh", "-c", ":"]
        if subprocess.run(trial, stdin=quiet, capture_output=True, env={}, check=False).returncode == 0:
            self.prefix = prefix

    def close(self) -> None:
        self._files.close()
