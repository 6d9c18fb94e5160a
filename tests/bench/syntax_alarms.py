"""How often the syntax gate cries wolf, and how much it catches: python tests/bench/syntax_alarms.py FOLDER...

Every file is judged as if the model had just created it, so any alarm on published code is counted as false. Then each
file is damaged twice: one line that ends in an opening bracket is dropped, and so is one closing bracket at a line's
end. Some of that damage lands in a comment or a string, where it is none. A third copy loses a separator: the
comma or semicolon at a line's end, or in YAML a key's colon. `harmless` counts damaged YAML that still parses.
"""

import random
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import yaml

from fc_agent.features.syntax import MAX_BYTES, looks_like_fixture
from fc_agent.features.syntax.languages import LANGUAGES, fault_in

MAX_FILES = 600
"""Of each suffix in each folder."""
MAX_DAMAGED = 60


def is_valid_yaml(data):
    try:
        list(yaml.parse(data))
    except yaml.YAMLError:
        return False
    return True


def main(folders):
    dice, counts = random.Random(0), defaultdict(Counter)
    for folder in map(Path, folders):
        by_suffix = defaultdict(list)
        for path in sorted(folder.rglob("*")):
            if path.suffix in LANGUAGES and path.is_file() and path.stat().st_size <= MAX_BYTES:
                by_suffix[path.suffix].append(path)
        for suffix, paths in by_suffix.items():
            is_yaml = suffix in (".yaml", ".yml")
            for number, path in enumerate(dice.sample(paths, min(len(paths), MAX_FILES))):
                data, name = path.read_bytes(), path.relative_to(folder)
                counts[suffix]["files"] += 1
                if fault := fault_in(name, data):
                    kind = "fixtures" if looks_like_fixture(str(name)) else "alarms"
                    counts[suffix][kind] += 1
                    print(f"{kind}: {path}:{fault.line}: {fault.message}")
                elif number < MAX_DAMAGED:
                    for pattern in (rb"(?m)^.*[({\[]$", rb"(?m)[)}\]](?=[;,]?$)"):
                        if places := list(re.finditer(pattern, data)):
                            start, end = dice.choice(places).span()
                            counts[suffix]["damaged"] += 1
                            counts[suffix]["caught"] += bool(fault_in(name, data[:start] + data[end:]))
                            counts[suffix]["harmless"] += is_yaml and is_valid_yaml(data[:start] + data[end:])
                    if places := list(re.finditer(rb"(?<=\w):(?= )" if is_yaml else rb"(?m)[,;]$", data)):
                        start, end = random.Random(number).choice(places).span()
                        counts[suffix]["separators"] += 1
                        counts[suffix]["separators_caught"] += bool(fault_in(name, data[:start] + data[end:]))
    for suffix, count in sorted(counts.items()):
        print(suffix, f"alarms {count.pop('alarms', 0)}", *(f"{key} {number}" for key, number in count.items()))


if __name__ == "__main__":
    main(sys.argv[1:])
