import math
import signal
import sys
from contextlib import suppress
from pathlib import Path

import click

from mage_tui.api.starting import recorder_started_ahead
from mage_tui.cli.common import quick_imports, screen_options, write
from mage_tui.cli.query import analyze_option, query_of, view_options
from mage_tui.cli.recording import check_detaching, recording_options
from mage_tui.errors import MageError, NotFound


@click.command("attach")
@click.argument("pid", type=click.IntRange(1, 2**22), required=False)
@click.option("--no-tui", is_flag=True, help="Record until Ctrl-C, --seconds or the job's end, then print a summary.")
@click.option(
    "--seconds", metavar="N", type=click.FloatRange(0, min_open=True), help="Leave after N; implies --no-tui."
)
@click.option("--full/--sample", help="Record every launch, or only short windows (the default).")
@recording_options
@analyze_option
@screen_options
@view_options
def command(
    pid: int | None,
    no_tui: bool,
    seconds: float | None,
    full: bool,
    detach: bool,
    output: Path | None,
    force: bool,
    name: str | None,
    budget: float | None,
    items_per_step: int | None,
    memory: bool,
    ops: bool,
    no_survey: bool,
    analyze: bool,
    columns: str | None,
    theme: str | None,
    gpu: str | None,
    step: str | None,
) -> None:
    """Watch a running job and its workers. Leaving stops the recording, and never the job.

    The job must have been started after `eval "$(mage-tui arm)"`, or run on Python 3.14. Without PID, it is the only
    armed one.
    """
    click.get_current_context().with_resource(recorder_started_ahead())
    with quick_imports():
        from mage_tui.api.attach import DEFAULT_BUDGET, Attachment, Options
        from mage_tui.cli.screen import Screen, has_terminal

    check_detaching(detach, no_tui or seconds is not None, analyze or gpu is not None or step is not None)
    if full and budget is not None:
        raise MageError("--full records every launch, and --budget only some.", "Choose one.")
    options = Options(ops, not no_survey, memory, items_per_step, budget or (None if full or ops else DEFAULT_BUDGET))
    screen, is_on_screen = Screen(columns, theme, query_of(gpu=gpu, step=step)), not (detach or no_tui or seconds)
    if is_on_screen := is_on_screen and has_terminal():
        screen.appearance()
    pid = pid or _only_job()
    attachment = Attachment(
        pid, name=name, output=output, force=force, options=options, is_detached=detach, waits=False
    )
    recording = attachment.recording
    if detach:
        recording.wait_until_published()
        write(recording.session.id, sys.stdout)
        way = recording.reference
        write(f"Watch it with `mage-tui open {way}`, and leave with `mage-tui stop {way}`.", sys.stderr)
        return
    try:
        if is_on_screen:
            # While the recorder starts.
            with quick_imports():
                import mage_tui.ui.app  # noqa: F401
                from mage_tui.api.sessions import open_session
            recording.wait_until_published()
            with open_session(recording.readable) as session:
                screen.show(session)
        else:
            write(f"mage-tui: Attached to pid {pid}. Ctrl-C leaves it running.", sys.stderr)
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                attachment.wait(seconds or math.inf)
    finally:
        attachment.leave()
    with quick_imports():
        from mage_tui.cli.summary import summarize
    summarize(recording, screen, sys.stdout, failed=None, analyze=analyze)


def _only_job() -> int:
    from mage_tui.api.attach import HOW_TO_ARM, armed_jobs

    if not (jobs := armed_jobs()):
        raise NotFound("No armed process of yours uses a GPU.", HOW_TO_ARM)
    if len(jobs) > 1:
        raise MageError(f"Several jobs are armed: {', '.join(map(str, jobs))}.", "Name one of these pids.")
    return jobs[0]
