"""What a placeholder matches in replay: another value of its own secret, and nothing else."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain
from urllib.parse import unquote

from harness._protocol.json import Json
from harness._protocol.stand_in import STAND_IN
from harness._secrets.finder import Finder
from harness._secrets.formats import decoded, without_scheme
from harness._secrets.known import spellings
from harness._secrets.looks import Look, look_of, regex
from harness._secrets.names import is_about_passwords
from harness._secrets.placeholders import ANY, PLACEHOLDER, digest, name_and_digest, placeholder
from harness._secrets.sources import in_variable

_DUMMY = r"(?i)(?:\S*[-_.])?(?:changeme|dummy|example|fake|placeholder|stand-in|test)(?:ing|[a-z]*key|pass\w*|token)?"
_DUMMY += r"(?![a-z])\S*"
_MOST_TRIES = 256


class Fitting:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self.variables: defaultdict[str, list[str]] = defaultdict(list)  # The values, by each one's placeholder.

    def fit(self, recorded: str, sent: str) -> dict[str, str] | None:
        """Each place takes a secret of this run's, or else one word at most, so that no changed prompt can hide."""

        @cache
        def secrets() -> dict[int, str]:
            key = "password" if regex(rf"<redacted-{ANY}password[\d-]*>").fullmatch(recorded) else ""
            self._finder.read(key, sent)
            return {start: sent[start:end] for start, end, _ in self._finder.spans(key, sent)}

        def values(mark: str, start: int, words: Iterator[str]) -> Iterator[str]:
            yield mark
            if mark in found and ANY in mark:  # One secret cannot have become two.
                yield found[mark]
                return
            yield from sorted(self._own(mark), key=len, reverse=True)
            if (secret := secrets().get(start)) and self._accepts(mark, secret, is_secret=True):
                yield secret
            yield from (word for word in words if self._accepts(mark, word))

        before, *rest = re.split(rf"""(["']?)({PLACEHOLDER.pattern})\1""", recorded)
        if not sent.startswith(before):
            return None
        at, found = len(before), dict[str, str]()
        for number, (quote, mark, after) in enumerate(zip(rest[::3], rest[1::3], rest[2::3], strict=True), 1):
            start, is_last, is_enclosed = at + len(quote), number * 3 == len(rest), bool(quote) or recorded == mark
            words = _words(sent, start, quote + after, _word(before, mark, after, is_enclosed), is_last)
            # A missing value has no quotes, in JSON and in Python.
            missing = [("", each) for each in ("null", "None") if quote and self._accepts(mark, "")]
            for value, written in chain(((each, quote + each + quote) for each in values(mark, start, words)), missing):
                if sent.startswith(written + after, at) and not (is_last and at + len(written + after) < len(sent)):
                    found[mark], at, before = value, at + len(written + after), after
                    break
            else:
                return None
        return found if at == len(sent) else None

    def may_be_absent(self, recorded: Json) -> bool:
        if isinstance(recorded, dict):
            return bool(recorded) and all(map(self.may_be_absent, recorded.values()))
        mark = isinstance(recorded, str) and PLACEHOLDER.fullmatch(without_scheme(recorded))
        return bool(mark and self._accepts(mark[0], ""))

    def _accepts(self, mark: str, value: str, *, is_secret: bool = False) -> bool:
        """`is_secret` is for a value that this run would redact too."""
        name, recorded_digest = name_and_digest(mark)
        if recorded_digest:
            return digest(value) == recorded_digest
        if name == "custom" and (patterns := self._finder.patterns):
            forms = {unquote(value), decoded(value)} - {value}
            is_encoded = any(each.search(form) for each in patterns for form in forms)
            # Such a pattern knows a value by its surroundings, which it may not have here.
            needs_context = any(each.groups or regex(r"\(\?<?=").search(each.pattern) for each in patterns)
            return is_secret or is_encoded or (needs_context and look_of(value) > Look.NO_VALUE and not value.isalpha())
        if name.startswith(ANY):
            least = Look.WORDS if "-word-" in name else Look.MADE_UP if name.endswith("password") else Look.ID
            is_another = look_of(value) >= least and not is_about_passwords(value)
            # A password's field takes any phrase for one, and so would take an error's message.
            is_longer = name.endswith("password") and len(value.split()) > int("".join(filter(str.isdigit, name)) or 1)
            return not is_longer and (is_secret or is_another or regex(_DUMMY).fullmatch(value) is not None)
        own = self._own(mark)
        is_rewritten = (each in decoded(value) or (is_secret and value in each) for each in own)  # Or shortened.
        return not own or value in own or any(is_rewritten)

    def _own(self, mark: str) -> set[str]:
        """Each way to write what this machine has in a variable. A stand-in shows that it has nothing."""
        name = name_and_digest(mark)[0]
        values = [value for value in self.variables.get(placeholder(name), ()) if value.strip()]
        parts = values + [part.value for value in values for part in in_variable(name, value)]
        return set() if any(STAND_IN in value for value in values) else set(chain(*map(spellings, parts))) - {""}


def _word(before: str, mark: str, after: str, is_enclosed: bool) -> re.Pattern[str]:
    """What a secret can be made of, in its place: ASCII without spaces, and nothing that would end its field."""
    if is_enclosed and re.fullmatch(rf"(?:{ANY}.*)?password", name_and_digest(mark)[0]):
        return re.compile(r"""[^\n"']*""" if before else r".*")
    is_in_a_connection_string = before.endswith("=") and (after[:1] == ";" or re.search(r";[\w ]+=\Z", before[-80:]))
    if phrase := re.match(rf"<redacted-{ANY}(\d+)-word-", mark):
        word = r"[^\s;]*+" if is_in_a_connection_string else r"\S*+"
        return re.compile(rf"{word}(?: ++{word}){{0,{int(phrase[1]) - 1}}}")
    # Only a URL, a connection string or a cookie has parts.
    separators = "" if re.search(r"(?i)ur[li]>|conn|dsn|cookie|hash|-[0-9a-f]{8}>", mark) else ",;|"
    if before.endswith("://") or re.match(r"<redacted-(?:host|resource|url_path)\b", mark):
        separators += "/?#"
    elif re.search(r"[?&][\w.-]+=\Z", before[-80:]):
        separators += "&#"
    elif is_in_a_connection_string:
        separators += ";"
    return re.compile(rf'(?:(?!["\\{separators}]|<redacted-)[!-~])*+')


def _words(text: str, start: int, after: str, word: re.Pattern[str], is_last: bool) -> Iterator[str]:
    """Each word, the shortest first, that starts here and has a given text after it."""
    end = max(len(text) - len(after), start) if is_last else start
    for _ in range(_MOST_TRIES):
        if (end := text.find(after, end)) < 0 or not word.fullmatch(text, start, end):
            return
        yield text[start:end]
        end += 1
