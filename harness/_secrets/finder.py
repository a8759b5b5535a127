"""Learns the secrets that texts give away, and says where each stands in a text."""

import json
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from urllib.parse import unquote

from harness._protocol.json import Json, parsed
from harness._secrets.formats import CUE, formatted, parts_of, without_scheme
from harness._secrets.guesses import guessed
from harness._secrets.known import Kind, KnownSecrets, Secret, Span
from harness._secrets.looks import is_plain, regex
from harness._secrets.names import NOUN, credential, judged
from harness._secrets.placeholders import PLACEHOLDER

_TELLING = f"{NOUN}|{CUE}"  # Most texts hold none of these, which spares them a close look.


def given_away(text: str) -> list[Span]:
    if not regex(_TELLING).search(text.lower()):
        return []
    return [*formatted(text := _readable(text)), *guessed(text)]


# Keys, types and the like are the same in every recording.
_given_away_by_a_word = lru_cache(maxsize=4096)(given_away)


def _readable(text: str) -> str:
    """With its escapes spelt out and its placeholders blanked, so that no position changes."""

    def unescaped(escape: re.Match[str]) -> str:
        letter = {"": escape[0], "n": "\n", "r": " ", "t": "\t"}.get(escape[1], escape[1] * len(escape[0]))
        return letter.ljust(len(escape[0]))

    return PLACEHOLDER.sub(lambda found: "\0" * len(found[0]), regex(r"""\\++([nrt"']?)""").sub(unescaped, text))


class Finder:
    def __init__(self, patterns: Sequence[re.Pattern[str]], not_secret: Sequence[re.Pattern[str]]) -> None:
        self.patterns, self._not_secret = patterns, not_secret
        self.known = KnownSecrets()
        # What each text gave away, and under which field's key if that counts. It goes from there however short.
        self.places: defaultdict[str, set[tuple[str, Span]]] = defaultdict(set)
        self._read: set[str] = set()

    def learn(self, *secrets: Secret) -> None:
        for secret in secrets:
            value = secret.value
            if value and not PLACEHOLDER.search(value) and not self._is_exempt(value) and self.known.add(secret):
                parts = {*parts_of(secret), value.strip(), unquote(value), parsed(f'"{value}"')} - {f'"{value}"'}
                self.learn(*(secret._replace(value=part, even_as_a_word=False) for part in sorted(parts)))

    def read_records(self, value: Json) -> None:
        """One field of some JSON may name what another holds."""
        text = _readable(regex(r'\\++"').sub('"', json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)))
        self.learn(*(span.secret for span in self._allowed(text, list(guessed(text)))))

    def read(self, key: str, text: str) -> None:
        if text not in self._read:
            self._read.add(text)
            found = (_given_away_by_a_word if len(text) < 40 else given_away)(text)
            if found or self.patterns:
                self._place("", text, [*found, *self._matches(text)])
        if name := credential(key):
            as_a_header = (span.secret for span in formatted(f"{key}: {text}"))
            for secret in filter(None, (judged(name, without_scheme(text.strip())), *as_a_header)):
                self.read_field(key, text, secret)

    def read_field(self, key: str, text: str, secret: Secret) -> None:
        if (start := text.rfind(secret.value)) < 0:  # It is encoded there.
            self.learn(secret)
        else:
            self._place(key, text, [Span(start, start + len(secret.value), secret)])

    def read_cut(self, text: str) -> None:
        """For a stream that broke off. An unknown secret shows itself once the text is given a likely ending."""
        found, start = list(self.known.cut_at(text, len(text), len(text))), max(len(text) - 4096, 0)
        for ending in ('"', "@host", "Zq8vLm2X" * 5):
            for first, last, secret in given_away(text[start:] + ending):
                rest = text[start + first :]
                # A port is no password, and a word is no key.
                is_innocent = rest.isdigit() if ending == "@host" else len(ending) > 5 and is_plain(rest)
                if rest and start + last >= len(text) and not is_innocent:
                    found.append(Span(start + first, len(text), Secret(rest, secret.name, Kind.SHOWN)))
        self._place("", text, found)

    def spans(self, key: str, text: str, kept: Container[str] = ()) -> list[Span]:
        """In order. Of those that overlap, the first, longest and surest gives the name."""
        found = [span for field, span in self.places.get(text, ()) if field in ("", key)]
        found += self._allowed(text, list(self.known.find(text)))
        found = [span._replace(secret=self.known.by_value.get(span.secret.value, span.secret)) for span in found]
        joined: list[Span] = []
        for span in sorted(found, key=lambda span: (span.start, -span.end, span.secret.kind, span.secret)):
            if span.secret.value in kept:
                continue
            if not joined or span.start >= joined[-1].end:
                joined.append(span)
            elif span.end > joined[-1].end:
                joined[-1] = joined[-1]._replace(end=span.end)
        return joined

    def _place(self, key: str, text: str, spans: list[Span]) -> None:
        for span in self._allowed(text, spans):
            self.learn(span.secret)
            self.places[text].add((key, span))

    def _matches(self, text: str) -> Iterator[Span]:
        for found in (found for pattern in self.patterns for found in pattern.finditer(text)):
            groups = [number for number, group in enumerate(found.groups(), 1) if group is not None]
            for start, end in map(found.span, groups or [0]):
                # The `n` of `\n` in a program's string is not the first letter of an address.
                start += bool(start and regex(r"(?<!\\)\\[nrt]").match(text, start - 1))
                yield Span(start, end, Secret(text[start:end], "custom"))

    def _allowed(self, text: str, spans: list[Span]) -> list[Span]:
        if not spans:
            return spans
        spans = [span for span in spans if not self._is_exempt(span.secret.value)]
        marks, exempt = covered(text, [PLACEHOLDER]), covered(text, self._not_secret)
        return [span for span in spans if 1 not in marks[span.start : span.end] and 0 in exempt[span.start : span.end]]

    def _is_exempt(self, value: str) -> bool:
        return any(pattern.fullmatch(value) for pattern in self._not_secret)


def covered(text: str, patterns: Iterable[re.Pattern[str]]) -> bytearray:
    """For each character, whether a match includes it."""
    mask = bytearray(len(text))
    for found in (found for pattern in patterns for found in pattern.finditer(text)):
        mask[found.start() : found.end()] = b"\1" * len(found[0])
    return mask
