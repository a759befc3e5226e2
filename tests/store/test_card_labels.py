from mage_tui.records import Device, SessionInfo
from mage_tui.store.history import history
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter


def test_the_history_does_not_count_unlike_cards_as_one_kind(tmp_path):
    writer = SessionWriter(tmp_path / "live.db", SessionInfo("id", "command", 1.0))
    for number, name in enumerate(("H100", "T4", "H100")):
        writer.put_device(Device(number, name=name, used=True))
    writer.commit()
    writer.close()
    publish(tmp_path / "live.db", tmp_path / "run.mage")
    assert history.read_entry(tmp_path / "run.mage").gpu == "2× H100, T4"
