"""A real PostgreSQL for the tests."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PROGRAMS = "FC_AGENT_TEST_POSTGRESQL"
PASSWORD = "pass-of-the-tests-7"
WHY_SKIPPED = f"needs PostgreSQL: set {PROGRAMS} to the folder that holds initdb, or run .ci/run"


def programs():
    initdb = shutil.which("initdb", path=os.environ.get(PROGRAMS))
    initdb = initdb or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)  # Debian keeps it off PATH.
    return initdb and Path(initdb).resolve().parent


@contextmanager
def server():
    """Gives its URL. It listens on loopback only, and its data goes with it."""
    import psycopg

    with tempfile.TemporaryDirectory(prefix="fc-agent-postgresql-") as folder:
        (secret := Path(folder, "password")).write_text(PASSWORD)
        as_user, data = {"cwd": folder}, f"{folder}/data"
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, secret):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        initdb = [programs() / "initdb", "-D", data, "-U", "tests", "-A", "password", f"--pwfile={secret}"]
        subprocess.run(
            [*initdb, "--no-sync", "--no-locale", "-E", "UTF8"], check=True, stdout=subprocess.DEVNULL, **as_user
        )
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [programs() / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        url = f"postgresql://tests:{PASSWORD}@127.0.0.1:{port}/postgres"
        with (
            open(log := Path(folder, "log"), "w") as file,
            subprocess.Popen(command, stderr=file, **as_user) as process,
        ):
            try:
                while True:
                    try:
                        psycopg.connect(url).close()
                        break
                    except psycopg.OperationalError:
                        assert process.poll() is None, log.read_text()
                        time.sleep(0.05)
                yield url
            finally:
                process.send_signal(signal.SIGQUIT)


def execute(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def new_database(url):
    execute(url, f"CREATE DATABASE {(name := f'test_{secrets.token_hex(6)}')}")
    return f"{url.rpartition('/')[0]}/{name}"


def cut_connections(url):
    """All that a restart of the server does to its clients."""
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    execute(url, f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
