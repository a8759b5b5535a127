"""The marks that stand where a secret was, and what they match."""

import re

PLACEHOLDER = re.compile(r"<redacted-[\w-]+>")


def placeholder(name: str) -> str:
    return f"<redacted-{re.sub(r'[^A-Za-z0-9_]+', '-', name)}>"


def fits(recorded: str, sent: str) -> bool:
    """Whether text is the recorded text with other secrets, or none, in the placeholders.

    A placeholder inside text stands for one word at most, so that it cannot hide a changed prompt.
    """
    first, *rest = PLACEHOLDER.split(recorded)
    if not rest:
        return recorded == sent
    if not sent.startswith(first):
        return False
    # Every place where the text so far can end. A regular expression would backtrack without bound.
    ends = {len(first)}
    for literal in rest:
        reached: set[int] = set()
        searched = -1
        for start in sorted(ends):
            if start > searched:
                word = _WORD.match(sent, start)
                searched = word.end() if word else start
                at = sent.find(literal, start, searched + len(literal))
                while at >= 0:
                    reached.add(at + len(literal))
                    at = sent.find(literal, at + 1, searched + len(literal))
        ends = reached
    return len(sent) in ends


_WORD = re.compile(r"\S+")
