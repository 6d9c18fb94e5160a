import subprocess
import sys

PROGRAM = """
import sys
from fc_agent.cli.fast_start import BytecodeCache
cache = BytecodeCache(sys.argv[1])
cache.install()
import attrs
Point = attrs.make_class("Point", sys.argv[2].split(), frozen=True)
values = range(len(attrs.fields(Point)))
print(Point(*values), len({Point(*values), Point(*values)}))
cache.save()
"""


def run(path, fields):
    return subprocess.check_output([sys.executable, "-E", "-c", PROGRAM, path, fields], text=True).strip()


def test_another_process_finds_its_code_cached_and_never_gets_stale_or_damaged_code(tmp_path):
    path = tmp_path / "cache"
    assert run(path, "x") == "Point(x=0) 1"
    written = path.stat().st_ino
    assert (run(path, "x"), path.stat().st_ino) == ("Point(x=0) 1", written)
    assert run(path, "x y") == "Point(x=0, y=1) 1"
    path.write_bytes(path.read_bytes().replace(b"(x=", b"(z="))
    assert run(path, "x") == "Point(x=0) 1"
    assert run(tmp_path / "missing" / "cache", "x") == "Point(x=0) 1"
