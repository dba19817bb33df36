"""Estimates how many tokens a text takes, without a tokenizer."""

import string

_DIGITS, _MARKS = string.digits.encode(), f"{string.punctuation}\n".encode()


def tokens_in(text: str) -> int:
    """An estimate that errs on the high side, because some servers cut a request silently.

    It counts bytes, as other scripts take more tokens for each character. Many models spend a
    token on each digit, so a table of numbers takes three times what prose does.
    """
    data = text.encode()
    digits = len(data) - len(data.translate(None, _DIGITS))
    marks = len(data) - len(data.translate(None, _MARKS))
    return int(digits + marks * 0.6 + (len(data) - digits - marks) / 3.8) + 4


def characters_for(tokens: float, text: str) -> int:
    """About how many characters of this text make so many tokens."""
    return int(tokens * len(text) / tokens_in(text))
