"""Tells the parts of a JavaScript program apart, for a terminal or a page to colour."""

from collections.abc import Iterator

from pygments.lexers.javascript import JavascriptLexer
from pygments.token import Token, is_token_subtype

_STYLES = {"comment": Token.Comment, "keyword": Token.Keyword, "string": Token.String, "number": Token.Number}
# The lexer is quadratic on some text, and a program is untrusted.
_MAX_LENGTH = 10_000


def highlighted(code: str) -> Iterator[tuple[str, str]]:
    """The code in pieces, each with its style, which may be empty."""
    if len(code) > _MAX_LENGTH:
        yield "", code
        return
    for _, token, text in JavascriptLexer().get_tokens_unprocessed(code):
        yield next((style for style, family in _STYLES.items() if is_token_subtype(token, family)), ""), text
