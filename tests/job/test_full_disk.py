"""A limit on the size of the recorder's files stands in for a full disk."""

import os
import resource
import shutil

from driving import wait_for

from mage_tui.store.live.live_folder import SLOT_BYTES

ON_REQUEST = """
for line in sys.stdin:
    for _ in range(100): cuda.launch(line.strip(), 1000)
    print('launched', flush=True)
sys.exit(3)
"""


def launch(run, session, name, expected):
    run.stdin.write(f"{name}\n")
    run.stdin.flush()
    assert run.stdout.readline() == "launched\n"
    wait_for(lambda: (session.info().calls, session.info().dropped) == expected, session.info)


def limit(job, size):
    resource.prlimit(job.recorder(), resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_launches_are_counted_while_the_disk_is_full_and_recorded_again_after(job):
    run = job.start(ON_REQUEST)
    with job.cli.only_session() as session:
        launch(run, session, "before", (100, 0))
        limit(job, SLOT_BYTES)
        wait_for(lambda: any("ran out of room" in note for note in session.snapshot().notes), "the note")
        launch(run, session, "during", (100, 100))
        assert session.info().status == "running"
        limit(job, resource.RLIM_INFINITY)
        wait_for(lambda: not session.live_folder.unsaved().fields, "the recovery")
        launch(run, session, "during", (200, 100))
    summary = run.communicate()[1]
    assert (run.returncode, "missing from every metric: 100" in summary) == (3, True)
    snapshot = job.snapshot()
    assert {row.name: row.calls for row in snapshot.rows} == {"before": 100, "during": 100}
    assert snapshot.busy_share is None
    assert sum("ran out of room" in note for note in snapshot.notes) == 1
    job.assert_nothing_is_left()


def test_a_disk_that_stays_full_costs_neither_the_status_nor_what_was_saved(job):
    run = job.start(ON_REQUEST)
    with job.cli.only_session() as session:
        launch(run, session, "before", (100, 0))
        limit(job, SLOT_BYTES)
        launch(run, session, "during", (100, 100))
    assert "ran out of room" in run.communicate()[1]
    session = job.snapshot().session
    assert (run.returncode, session.status, session.calls, session.dropped) == (3, "failed", 100, 100)
    job.assert_nothing_is_left()


def test_a_session_whose_place_takes_nothing_is_kept_and_moved_there_later(job):
    place = job.cli.folder / "results"
    place.mkdir()
    run = job.start(ON_REQUEST, "--output", place / "run.mage")
    wait_for(lambda: (place / "run.mage").exists() and (place / "run.mage").stat().st_size, "the first copy")
    with job.cli.only_session() as session:
        place.rename(job.cli.folder / "away")
        launch(run, session, "k", (100, 0))
    complaint = run.communicate()[1]
    (folder,) = job.scratch.iterdir()
    assert (run.returncode, f"kept in {folder}/session.db" in complaint) == (3, True)
    shutil.move(job.cli.folder / "away", place)
    job.cli("run", "--", "true")
    job.assert_nothing_is_left()
    session = job.snapshot(place / "run.mage").session
    assert (session.status, session.calls, os.listdir(place)) == ("failed", 100, ["run.mage"])


def test_a_recorder_that_cannot_even_start_costs_the_program_nothing(job):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (SLOT_BYTES, SLOT_BYTES))

    job.cli("run", "--output", "builds_the_collector.mage", "--", "true")
    run = job.start(ON_REQUEST, "--output", "run.mage", preexec_fn=no_room)
    printed, complaint = run.communicate("k\n")
    assert (printed, run.returncode, "recording is incomplete" in complaint) == ("launched\n", 3, True)
    assert not (job.cli.folder / "run.mage").exists()
    job.assert_nothing_is_left()
