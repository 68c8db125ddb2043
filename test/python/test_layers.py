"""Dependencies point the way that docs/architecture.md says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def included_folders(folder):
    sources = "".join(path.read_text() for path in folder.rglob("*.[ch]"))
    return set(re.findall(r'^#include "(\w+)/', sources, re.MULTILINE))


def test_a_folder_includes_only_those_above_it():
    page = (ROOT / "docs/architecture.md").read_text()
    order = re.findall(r"^\| `lib/(\w+)` \|", page, re.MULTILINE)
    assert sorted(order) == sorted(path.name for path in (ROOT / "lib").iterdir())
    for position, name in enumerate(order):
        assert not included_folders(ROOT / "lib" / name) & set(order[position + 1 :]), name
    assert not included_folders(ROOT / "runtime") & set(order)
