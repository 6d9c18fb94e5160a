import signal

import pytest
from hypothesis import HealthCheck, settings

from support import postgres
from support.command import Command

# A shell starts a background job with SIGINT ignored, and the commands that tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", max_examples=3000, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("quick")


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture(scope="session")
def postgresql_server():
    if not postgres.programs():
        pytest.skip(postgres.WHY_SKIPPED)
    with postgres.server() as url:
        yield url


@pytest.fixture
def postgresql(postgresql_server):
    """The URL of an empty database."""
    return postgres.new_database(postgresql_server)


@pytest.fixture
def cli(tmp_path):
    command = Command(tmp_path.resolve())
    yield command
    if command.replays:
        command.assert_sessions_replay()
