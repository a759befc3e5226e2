from importers.traces import TRACE


def test_a_mistyped_command_or_name_gets_the_nearest(cli):
    assert "Is it `open`?" in cli("opne", "last", status=2).stderr
    assert "Is it 'transformer'?" in cli("report", "transfomer", status=2).stderr


def test_what_looks_like_a_file_is_missed_as_one(cli):
    for name in ("nope.json", "nope.mage", "trace.json.gz", "report.nsys-rep", "runs/nope"):
        assert f"There is no file {name}." in cli("open", name, status=2).stderr
    for name in ("nope", "lr0.001", "v1.2b"):
        assert f"There is no session {name!r}." in cli("open", name, status=2).stderr


def test_a_name_may_look_like_a_file(cli):
    cli("import", TRACE, "--name", "before.json")
    assert "scale_add" in cli("open", "before.json").stdout
    assert "Is it 'before.json'?" in cli("open", "befor.json", status=2).stderr
