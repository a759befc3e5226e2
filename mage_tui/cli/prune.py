import re
import sys
import time

import click

from mage_tui.cli.common import write
from mage_tui.cli.deleting import delete, deleting_options
from mage_tui.errors import MageError

_SECONDS = {"h": 3600, "d": 86_400, "w": 7 * 86_400}


def _age_s(age: str) -> float:
    """Parses an age. There is no `m`: a user who meant months and got minutes would lose everything."""
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)", age.strip().lower()):
        return float(match[1]) * _SECONDS[match[2][0]]
    raise MageError(f"--older-than takes hours, days or weeks, such as 12h, 30d or 8w, not {age!r}.")


@click.command("prune")
@click.option("--older-than", metavar="AGE", help="Delete those that ended longer ago than this: 12h, 30d, 8w.")
@click.option("--keep", metavar="N", type=click.IntRange(0), help="Keep the newest N.")
@click.option("--all", "everything", is_flag=True, help="Include those named, annotated or stored elsewhere.")
@deleting_options
def command(older_than: str | None, keep: int | None, everything: bool, dry_run: bool, yes: bool) -> int:
    """Delete old sessions, after listing them and asking.

    With both --older-than and --keep, a session is deleted only if both allow it. Running sessions always stay.
    """
    from mage_tui.api.history import SessionHistory

    if older_than is None and keep is None:
        raise MageError("Say which sessions are old: `mage-tui prune --older-than 30d`, `--keep 100`, or both.")
    ended_before = None if older_than is None else time.time() - _age_s(older_than)
    removals, spared = SessionHistory().pruning(keep=keep or 0, ended_before=ended_before, spare=not everything)
    remark = f"Skipped as named, annotated or stored elsewhere: {len(spared):,}. --all includes them."
    if not removals:
        write(f"Nothing to delete. {remark if spared else ''}".strip(), sys.stdout)
        return 0
    return delete(removals, yes=yes, dry_run=dry_run, remark=remark if spared else None)
