"""Replays the stored sessions of a home with every sentence of the core reworded. Run in a process of its own."""

import ast
import json
import re
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

SENTENCE = re.compile(r"[A-Za-z]{2} [a-z]{2,}\b")
FROZEN = ("roles.py", "serde.py")
"""The first reads the prose of old journals, which never changes. The second is no part of a session."""
STYLES = {
    "longer": lambda text: text.replace(" ", " um, well, "),
    "shorter": lambda text: re.sub(" [a-z ]+ ", " ", text),
}


def reword_on_import(style):
    def get_code(loader, name):
        if not name.startswith("fc_core") or loader.path.endswith(FROZEN):
            return original(loader, name)
        tree = ast.parse(Path(loader.path).read_text())
        for node in ast.walk(tree):
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_text and SENTENCE.search(node.value) and "\\" not in node.value:  # A pattern is no sentence.
                node.value = style(node.value)
        return compile(tree, loader.path, "exec")

    original, SourceFileLoader.get_code = SourceFileLoader.get_code, get_code


if __name__ == "__main__":
    reword_on_import(STYLES[sys.argv[1]])
    import trio

    from fc_agent import FileStore
    from fc_agent.cli.replay_session import replay_session
    from fc_core.policies import default_policies
    from fc_core.replay import Reworded, departures

    store, kinds, codes = FileStore(), set(), {}
    for info in store.sessions():
        codes[info.id] = replay_session(info.id, {})
        for each in departures(trio.run(store.read, info.id)[1], default_policies()):
            kinds |= {each.recorded.type} if isinstance(each, Reworded) else set()
    print(json.dumps({"codes": codes, "reworded": sorted(kinds)}))
