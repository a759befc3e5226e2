"""Rewrites the repository's sessions of the newest format in the tables that schema.py declares now.

Run it after changing a format that is not released yet. Files of older formats are left alone.
"""

import subprocess
from contextlib import closing
from pathlib import Path

from mage_tui.store.format import database, schema
from mage_tui.store.read.upgrade import copy_tables

ROOT = Path(__file__).parents[2]

for name in subprocess.check_output(["git", "ls-files", f"*{schema.SUFFIX}"], cwd=ROOT, text=True).splitlines():
    if database.format_of(path := ROOT / name) == schema.FORMAT_VERSION:
        with closing(database.connect_read_only(path)) as source, closing(database.connect("")) as copy:
            schema.create(copy)
            with copy:
                copy_tables(source, copy)
            path.write_bytes(copy.serialize())
        print(name)
