import re
from pathlib import Path

import pytest
from terminal import Terminal
from textual.binding import Binding

import mage_tui.ui
from mage_tui.api.sessions import open_session
from mage_tui.errors import MageError
from mage_tui.ui.config_file import Config, load_config
from mage_tui.ui.key_rebinding import rebindable

CONFIG = """
theme = "light"
columns = ["calls", "regs"]

[keys]
app.quit = "Q"
"app.help" = ["F2", "@"]
session.details = "o"
session.filter = "ctrl+g"
pane.zoom = "Z"
dialog.close = "backspace"
"""


def configure(cli, text):
    path = Path(cli.environment["MAGE_TUI_HOME"], "config.toml")
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def loaded(folder, text):
    (folder / "config.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(folder / "config.toml", folder)


def test_the_real_screen_follows_the_file(cli):
    configure(cli, CONFIG)
    with Terminal(cli, "open", "triton_kernels", forked=True) as terminal:
        terminal.expect("calls    regs ", " o details  f fix first", "^g filter", "f2 help  Q quit", "Z zoom")
        assert "median" not in terminal.text()
        terminal.type("qt")
        terminal.expect("Theme: ansi")
        terminal.type("@")
        terminal.expect("Details of the kernel", "backspace close")
        assert re.search(r" o +Details of the kernel", terminal.text())
        terminal.type("\x7fo")
        terminal.expect("esc back")
        terminal.type("Q")
        assert terminal.finish()[0] == 0


def test_options_beat_the_file_and_a_replay_follows_it(cli):
    configure(cli, f'{CONFIG}replay.pause = "b"\nreplay.faster = "u"')
    with Terminal(cli, "replay", "triton_kernels", "--columns", "p99", "--theme", "dark", forked=True) as terminal:
        terminal.expect(" p99 ", "b pause", "- u speed")
        assert "regs" not in terminal.text()
        terminal.type("bt")
        terminal.expect("paused", "b play", "Theme: light")
        terminal.type("@")
        terminal.expect("Replay", "To the first launch")


def test_the_palette_finds_a_replays_commands_by_that_word(cli):
    with Terminal(cli, "replay", "transformer", forked=True) as terminal:
        terminal.expect("pause")
        terminal.type(":")
        terminal.expect("Go to")
        terminal.type("replay")
        terminal.expect("Replay: faster")


def test_a_mistake_stops_the_screen_before_the_program_but_never_a_batch_job(cli):
    path = configure(cli, "theme = 3")
    with Terminal(cli, "run", "--", "touch", "ran", forked=True) as terminal:
        status, words = terminal.finish()
    assert (status, str(path) in words, (cli.folder / "ran").exists()) == (2, True, False)
    assert cli("config", status=2).stderr.count("\n") == 1
    cli("run", "--", "touch", "ran")
    assert (cli.folder / "ran").exists()


def test_what_the_command_prints_is_a_config_with_the_same_meaning(cli, tmp_path):
    path = configure(cli, CONFIG)
    assert loaded(tmp_path, cli("config").stdout) == load_config(path, tmp_path)
    defaults = cli("config", "--defaults").stdout
    assert loaded(tmp_path, defaults) == Config()
    assert {"roof", "winback"} <= set(loaded(tmp_path, defaults.replace("# columns =", "columns =")).columns)
    keys = loaded(tmp_path, re.sub("(?m)^# ", "", defaults)).keys
    assert keys == {name: tuple(binding.key.split(",")) for name, binding in rebindable().items()}


async def test_two_actions_swap_keys_and_a_prompt_still_takes_them_as_text(start, tmp_path):
    keys = loaded(tmp_path, '[keys]\nsession.filter = "v"\nsession.group = "/"').keys
    with open_session("triton_kernels") as session:
        async with start(session, keys=keys) as user:
            await user.sees("v filter")
            await user.press("v", "v", "slash", "enter")
            await user.sees("No kernel matches /v/")
            await user.press("escape", "slash")
            await user.sees("by variant")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("theme = light", "not valid TOML"),
        ('theme = "light"'.encode("utf-16"), "not UTF-8"),
        ('them = "light"', "unknown setting 'them'"),
        ('theme = "pink"', "Choose from: dark, light, ansi"),
        ('columns = ["calls", "speed"]', "Unknown column 'speed'"),
        ("columns = []", "one or more names"),
        ("keys = 1", "must be a table"),
        ('[keys]\ntheme = "light"', "above the line [keys]"),
        ('[keys]\napp.quitt = "Q"', "is it 'app.quit'?"),
        ("[keys]\napp.quit = 9", "in quotes"),
        ('[keys]\napp.quit = "ctrl+m"', "no key that every terminal sends"),
        ('[keys]\napp.quit = "\\u001b[2J"', r"'\x1b[2J'"),
        ('[keys]\napp.quit = "Q"\n"app.quit" = "X"', "twice"),
        ('[keys]\napp.quit_anywhere = "Q"', "fixed"),
        ('[keys]\napp.quit = "s"', "'app.quit' and 'session.sort' would both have the key 's'"),
        ('[keys]\nquit.stop = "j"', "give 'move.down' another key"),
        ('[keys]\ndelete.yes = "ctrl+c"', "choose another"),
    ],
)
def test_a_mistake_is_named_in_one_line(tmp_path, text, words):
    with pytest.raises(MageError) as caught:
        loaded(tmp_path, text)
    assert words in str(caught.value)
    assert str(caught.value).isprintable()


def test_a_file_from_windows_means_the_same(tmp_path):
    assert loaded(tmp_path, "\ufeff" + CONFIG.replace("\n", "\r\n")) == loaded(tmp_path, CONFIG) != Config()


def test_every_binding_can_be_rebound_and_every_hint_names_its_own_key(make_app):
    source = "".join(path.read_text() for path in Path(mage_tui.ui.__file__).parent.rglob("*.py"))
    known, app = rebindable(), make_app()
    fixed = {"app.repaint", "app.quit_anywhere", "pane.m", "prompt.cancel", "palette.first", "palette.last"}
    assert set(re.findall(r'\bid="(\w+\.\w+)"', source)) - fixed == known.keys()
    for name, usual in re.findall(r"""key_for\(["']([\w.]+)["'], ["'](.+?)["']\)""", source):
        shown = [app.get_key_display(Binding(key, "")) for key in known[name].key.split(",")]
        assert usual in shown or usual.lower() in shown, name
    assert not re.findall(r'key_hints\(\s*\("', source)
