from mage_tui.report.last_output import last_words

FIRST = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1'
SECOND = 'Traceback (most recent call last):\n  File "a.py", line 3\nValueError: bad'
LINK = "\n\nDuring handling of the above exception, another exception occurred:\n\n"


def from_terminal(text):
    return text.replace("\n", "\r\n").encode()


def test_a_chain_of_tracebacks_is_kept_whole_and_plain():
    coloured = SECOND.replace("ValueError", "\x1b[1;35mValueError\x1b[0m")
    output = from_terminal(f"{FIRST}\nstep 1\nstep 2\n10%\r\x1b]0;title\x07{FIRST}{LINK}{coloured}\n")
    assert last_words(output, failed=True) == FIRST + LINK + SECOND


def test_a_traceback_that_the_program_survived_comes_without_what_followed():
    assert last_words(from_terminal(f"{FIRST}\nstep 1\nstep 2\n"), failed=False) == FIRST


def test_without_a_traceback_the_last_lines_stay():
    output = from_terminal("".join(f"line {number}\n" for number in range(30)) + "bell\x07\n")
    assert last_words(output, failed=True).splitlines() == [f"line {number}" for number in range(21, 30)] + [
        "bell\\x07"
    ]
    assert last_words(output, failed=False) == "line 26\nline 27\nline 28\nline 29\nbell\\x07"
