"""Finds secrets in text by the name before them, or by their shape.

Each pattern starts at a literal and has bounded or possessive repeats, so the time is linear in the text. None is
compiled until the text holds its literal, which keeps them out of the start of most runs.
"""

import functools
import re
from collections.abc import Iterator

from mage_tui.masking.names import HIDDEN, KEYWORDS, is_made_up, is_secret, is_stand_in, kind_of

Span = tuple[int, int]

_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_LONGEST_NAME = 80
_JUDGED = 200
"""Characters of a value by which it is judged."""

_TOKENS = {
    ("hf_", "api_org_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "gsk_", "r8_", "npm_"): r"[A-Za-z0-9]{30}[\w-]*+",
    ("github_pat_", "sk-", "nvapi-", "wandb_v1_", "pypi-AgE", "xai-", "AIza", "ya29."): r"[\w-]{30,}+",
    ("glpat-", "xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "xapp-", "sk_live_", "rk_live_"): r"[\w-]{20,}+",
    ("AKIA", "ASIA"): r"[0-9A-Z]{16,}+",
    ("eyJ",): r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]++",
}
_WORD = r"[^\s'\"`]"
KEY_BEGINS = "-----BEGIN "
_KEY_BODY = r"(?=[\w+/\\-]{9})(?:[\w+/=\s\\:,]|-(?!----)){1,8192}+"
_PLACES = [
    *(
        (prefix, rf"({re.escape(prefix)}(?<![A-Za-z0-9]{re.escape(prefix)})(?<![\w-]{{2}}eyJ){rest})")
        for prefixes, rest in _TOKENS.items()
        for prefix in prefixes
    ),
    (KEY_BEGINS, rf"{KEY_BEGINS}[A-Z ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----\s{{0,9}}+({_KEY_BODY})"),
    # What follows the colon may be a port instead, and what follows the @ an image's digest.
    ("://", r"://[^\s/:'\"\[]{0,99}+:(?!\d{1,5}[/?#,'\"])((?:(?!://)[^\s\"]){1,200})@(?!sha256:)(?=[\w\[/])"),
    ("://", r"://(?:(?<=sql://)|(?<=gres://)|(?<=redis://)|(?<=db://))[^\s/:]{0,99}+:(\d++/[^\s@?]{0,200}+)@"),
    ("://", r"://([\w-]{20,200}+)(?::[\w-]{0,20}+)?@"),
    ("hooks.slack.com", r"hooks\.slack\.com/services/([\w/]{20,}+)"),
    ("/api/webhooks/", r"/api/webhooks/\d++/([\w-]{20,}+)"),
    ("earer ", r"earer(?<=\b[Bb]earer) {1,9}+(?![A-Za-z][a-z]{0,15}\b(?![+/=~-]))([\w.~+/=-]{6,}+)"),
    ("wandb", r"wandb(?:\s{1,9}login\s{1,9}(?:--\S{1,40}\s{1,9}){0,4}+)([\w-]{20,}+)"),
    ("curl", rf"curl [^\n|;]{{0,200}}?(?<= )(?:-u ?|--user[ =])['\"]?[^\s:]{{0,99}}+:({_WORD}++)"),
    ("sshpass", rf"sshpass -p ?['\"]?({_WORD}++)"),
    (" login ", rf" login (?:\S{{1,99}}+ ){{0,5}}?-p ['\"]?({_WORD}++)"),
]
"""A literal, and a pattern that starts with it and whose one group is the secret."""

_BARS = ("|", "│", "│".encode().decode("latin-1"))
"""Between a table's cells. Output is read as Latin-1."""
_SIGN = (
    r"(?P<assigns>(?:\\?['\"]\]?)?(?:: ?str)?(?: {1,40}+= {1,9}+|=(?!=)))"
    r"|(?P<maps>(?:\\?['\"])?(?:(?: {1,40}+:(?=[ '\"])|:(?!:))[ \t]{0,40}+| \.{3,99}+ ))"
    rf"|(?P<tabulates> {{1,99}}+(?:{'|'.join(map(re.escape, _BARS))}) {{1,99}}+)"
    r"|(?P<follows>['\"], ?(?=['\"])|[ \t]{1,9}+(?!--))"
)
_NAMED = rf"(?:{'|'.join(KEYWORDS)})(?!(?<=token)(?:s\b|iz)|(?<=_pat)h)[\w-]{{0,40}}+(?:{_SIGN})"
_QUOTED = r"""[bfr]?(?:\\(")([^\r\n\\]*+)|(")((?:[^\r\n"\\]|\\.)*+)|(')((?:[^\r\n'\\]|\\.)*+))"""
_BARE = r"(?:[^\s'\"`\\]|['\"`](?=\w)|\\(?![nr'\"]))*+"
_PARAMETER = r"[^\s'\"`&;#<>]*+"
_CODE = r"[A-Za-z_][A-Za-z_.]*+\d{0,2}[(\[]|[(\[{]|[a-z_]+(?:\.[A-Za-z_]+)+$"
_PLAIN = r"(?:[a-z]++|[\d.]{1,12}+)[,\r\n]|[\d.]{1,12}+ |(?<==)[a-z]++ "
"""Most values in a log, which are passed over without being judged."""
_SCHEME = r"(?i:basic|bearer|token|apikey|key|negotiate|bot) ++"


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def find(text: str) -> Iterator[Span]:
    """Yields the spans of secrets, unordered. They may overlap."""
    for literal, pattern in _PLACES:
        if literal in text:
            yield from (each.span(1) for each in _compiled(pattern).finditer(text) if not is_stand_in(each[1]))
    # Of all letters, only this one gets longer in lower case.
    lower = text.replace("İ", "I").lower()
    if any(keyword in lower for keyword in KEYWORDS) and any(sign in text for sign in ("=", ":", "-", "...", *_BARS)):
        position, search = 0, _compiled(_NAMED).search
        while lead := search(lower, position):
            position = lead.end()
            is_list = text.startswith("[", position) and _compiled(_QUOTED).match(text, position + 1)
            for span in _items_after(text, lead) if is_list else filter(None, [_value_after(text, lead)]):
                position = span[1]
                yield span


def _name_in(text: str, lead: re.Match[str]) -> tuple[str, str]:
    """Returns some of the text before the name, and the name."""
    name_end = lead.start(lead.lastgroup or "")
    head = text[max(0, name_end - _LONGEST_NAME) : name_end]
    rest = head.rstrip(_NAME_CHARACTERS)
    return rest, head[len(rest) :]


def _items_after(text: str, lead: re.Match[str]) -> Iterator[Span]:
    """The secrets in a list of strings that follows a name, as in vLLM's `'api_key': ['a', 'b']`."""
    name, start = _name_in(text, lead)[1], lead.end() + 1
    while quoted := _compiled(_QUOTED).match(text, start):
        group = quoted.lastindex or 0
        if is_secret(name, quoted[group], is_setting=False):
            yield quoted.span(group)
        if not (comma := _compiled(r"\\?['\"], ?").match(text, quoted.end())):
            break
        start = comma.end()


def _value_after(text: str, lead: re.Match[str]) -> Span | None:
    """The value that follows a name, if that is a secret."""
    how, start, (rest, name) = lead.lastgroup or "", lead.end(), _name_in(text, lead)
    before, sign, is_option = rest[-1:], lead[how], name.startswith("-")
    if (how == "follows" and not is_option) or (kind := kind_of(name)) is None:
        return None
    # A table's columns are often measures, such as the time of a pass or a token.
    if how == "tabulates" and (is_option or kind in ("key", "token")):
        return None
    is_parameter = sign == "=" and before in ("?", "&", ";")
    is_header = how == "maps" and name.lower().startswith(("x-", "authorization", "proxy-", "cookie", "set-cookie"))
    is_variable = sign == "=" and name.isupper()
    is_setting = is_option or is_parameter or is_variable or (is_header and name[0].isupper())
    if kind in ("key", "token") and not is_setting and _compiled(_PLAIN).match(text, start):
        return None

    if quoted := _compiled(_QUOTED).match(text, start):
        group = quoted.lastindex or 0
        value, quote = quoted[group], quoted[group - 1]
        # As in input("password: "), the quote may be the end of a string.
        is_closing = value[:1] in " ),+%]}.;" and rest.rpartition("\n")[2].count(quote) % 2 and quote not in sign
        is_setting |= is_header and re.match(rf"{_SCHEME}|[\w.-]+=", value) is not None
        return quoted.span(group) if not is_closing and is_secret(name, value, is_setting=is_setting) else None

    if is_header and (scheme := _compiled(_SCHEME).match(text, start)):
        start, is_setting = scheme.end(), True
    if is_header and "cookie" in name.lower() and _compiled(r"[\w.-]{1,99}+=").match(text, start):
        pattern, is_setting = r"[^\r\n'\"]*+", True
    elif before in ("'", '"') and sign == "=" and (is_variable or is_option):
        pattern = rf"[^\r\n{before}]*+"
    else:
        pattern = _PARAMETER if is_parameter else _BARE
    whole = text[start : _end(pattern, text, start, start + _JUDGED)]
    value = whole.rstrip(",;.:)]}") if whole[:1] != "[" else whole
    if value.startswith(HIDDEN) or not is_secret(name, value, is_setting=is_setting):
        return None
    if not is_setting and _is_code_or_prose(name, sign, value, text[start + len(value) : start + len(value) + 2]):
        return None
    if is_option and how == "follows" and _is_usage(name, value, kind):
        return None
    return start, start + len(value) if len(whole) < _JUDGED else _end(pattern, text, start, len(text))


def _end(pattern: str, text: str, start: int, limit: int) -> int:
    found = _compiled(pattern).match(text, start, limit)
    return found.end() if found else start


def _is_code_or_prose(name: str, sign: str, value: str, after: str) -> bool:
    """Spots unquoted non-secrets: `api_key=load()`, `password=password)`, `secret = other`, `password: try again`."""
    if _compiled(_CODE).match(value):
        return True
    if is_made_up(value):
        return False
    if sign == "=":
        return after[:1] in (",", ")") and value.isidentifier() and (value == name or kind_of(value) is not None)
    return "=" in sign or after[:1] not in ("", "\r", "\n", "'", '"')


def _is_usage(name: str, value: str, kind: str) -> bool:
    """Spots usage text, such as `--api-key API_KEY` or `pass --token to log in`."""
    is_short_word = kind != "password" and value.isalpha() and value.islower() and len(value) <= 4
    return is_short_word or (value.isupper() and name.upper().replace("-", "_").endswith(value))
