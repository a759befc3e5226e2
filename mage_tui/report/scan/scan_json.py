"""A scan as JSON. Unknown is null."""

import json
from dataclasses import asdict

from mage_tui.scanned import SCHEMA, Scan


def render_scan_json(scan: Scan) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(scan)}, indent=2)
