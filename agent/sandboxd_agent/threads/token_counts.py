"""Estimates how many tokens a text takes, without a tokenizer."""

import string

_DIGITS, _PUNCTUATION = string.digits.encode(), f"{string.punctuation}\n".encode()


def tokens_in(text: str) -> int:
    """Estimate the text's tokens, on the high side, because some servers cut a request silently.

    The estimate counts bytes, as scripts other than Latin take more tokens for each character. Many
    models spend a token on each digit, so a table of numbers takes three times what prose does.
    """
    data = text.encode()
    digits = len(data) - len(data.translate(None, _DIGITS))
    punctuation = len(data) - len(data.translate(None, _PUNCTUATION))
    return int(digits + punctuation * 0.6 + (len(data) - digits - punctuation) / 3.8) + 4


def characters_for(tokens: float, text: str) -> int:
    """Estimate how many characters of this text fit in `tokens` tokens."""
    return int(tokens * len(text) / tokens_in(text))
