import re
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from share.made import HOSTILE, Made, json_report

from mage_tui.report.escaping import markdown_code, markdown_prose, markdown_text
from mage_tui.text import printable

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
LIVE_ON_GITHUB = re.compile(r"@\w|#\d|GH-\d|://|www\.|:smile:|\$|\bdeadbeef1\b")
PIECES = [*"\\`*_[]()<>!&|~#+-=:@$. a1\n", "amp;", "www.", "://", ":smile:", "GH-", "deadbeef1", "<b>"]


def read(inline):
    """As it is shown. Anything but plain text and code, or anything that GitHub would link, fails."""
    assert {each.type for each in inline.children} <= {"text", "code_inline"}
    assert not any(LIVE_ON_GITHUB.search(each.content) for each in inline.children if each.type == "text")
    return "".join(each.content for each in inline.children)


def cells(markdown):
    rows, tokens = [], PARSER.parse(markdown)
    for token, following in pairwise(tokens):
        if token.type == "tr_open":
            rows.append([])
        elif token.type in ("th_open", "td_open"):
            rows[-1].append(read(following))
    return rows


@settings(max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=10).map("".join).filter(str.strip))
@example(":smile::")
@example("at::smile::fill")
def test_any_text_reads_as_itself_in_a_cell_and_in_a_paragraph(text):
    for escape in (markdown_text, markdown_code, markdown_prose):
        ignored = str.maketrans("", "", "`" * (escape is markdown_prose))
        expected = printable(text).translate(ignored).strip()
        cell, neighbour = cells(f"| a | b |\n|--|--|\n| {escape(text)} | end |")[1]
        opening, inline, _ = PARSER.parse(escape(text))
        assert (neighbour, opening.type) == ("end", "paragraph_open")
        assert cell.translate(ignored).strip() == read(inline).translate(ignored).strip() == expected


def test_our_own_backticks_mark_code():
    assert markdown_prose("See `mage-tui doctor`, or <b>.") == r"See `mage-tui doctor`, or \<b\>."


def test_it_is_short_and_has_the_figures_and_findings(report, tmp_path):
    markdown, expected = report("compiled_model", "--format", "markdown"), json_report(tmp_path, "compiled_model")
    titles, *rows = cells(markdown)
    assert [each for each in titles if each != "Layer"] == [
        "Kernel",
        "Op",
        "Share",
        "Calls",
        "Total",
        "Median",
        "% of peak",
        "Bound",
        "Saving",
    ]
    assert [(row[0][:30], row[titles.index("Calls")]) for row in rows] == [
        (k["name"][:30], f"{k['calls']:,}") for k in expected["kernels"][:15]
    ]
    assert f"… {len(expected['kernels']) - 15} more" in markdown
    assert all(each["title"] in markdown for each in expected["findings"])
    assert "218 counted" in markdown  # Of 220, one is warm-up and one is surveyed.
    assert len(markdown) < 5000


def test_hostile_text_makes_no_markup_mention_or_link(report, hostile):
    markdown = report(hostile, "--format", "markdown", "--step", HOSTILE[0], "--columns", "calls,op,caller")
    rows = cells(markdown)[1:]
    assert [row[0][:40] for row in rows] == [printable(each)[:40] for each in HOSTILE]
    assert {row[1] for row in rows} == {"24"}
    tokens = PARSER.parse(markdown)
    for part in (part for token in tokens for part in token.children or ()):
        assert part.type not in ("html_inline", "link_open", "image", "s_open")
        assert part.type != "text" or not LIVE_ON_GITHUB.search(part.content)
    blocks = [token.content.strip() for token in tokens if token.type == "html_block"]
    assert blocks == ["<details><summary>How to read this</summary>", "</details>"]
    assert "with uncommitted changes" in markdown
    assert "L2 hits 42%" in markdown


@pytest.mark.parametrize("filler", ["|名", "`", "\x00"])
def test_it_stays_within_githubs_limit(report, tmp_path, filler):
    long = filler * 3000
    with Made(tmp_path / "large.mage", long, annotation=long) as made:
        for number in range(600):
            made.launch(made.kernel(f"{number}{long[:200]}"), [(number * 1000, 900)])
            made.writer.add_note(f"{number}{long}")
    markdown = report("large.mage", "--format", "markdown", "--limit", "600")
    assert 40_000 < len(markdown.encode()) <= 65_536
    assert f"… {600 - len(cells(markdown)[1:])} more" in markdown
