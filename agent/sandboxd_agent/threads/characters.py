"""Deals with characters that would disguise a file's name, or that cannot be stored."""

import re
from typing import Any

from sandboxd.errors import Invalid

_FORBIDDEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, line breaks, surrogates, and marks that reverse text to disguise a name.

Unusual spaces and joiners are allowed, because macOS, Persian and emoji put them in ordinary names.
"""


def check_characters(name: str) -> None:
    """Raise `Invalid` if the name has a character that no file from a person may have."""
    if found := _FORBIDDEN.search(name):
        raise Invalid(f"The name {name[:80]!r} has the control character U+{ord(found[0]):04X}.")


def well_formed(value: Any) -> Any:
    """Return a JSON value with every string in it fit to encode as UTF-8.

    JSON can carry a surrogate (half of a character), which UTF-8 cannot. Pairs of them are joined,
    and one that stands alone is replaced.
    """
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if isinstance(value, dict):
        return {well_formed(key): well_formed(inner) for key, inner in value.items()}
    return [well_formed(inner) for inner in value] if isinstance(value, list) else value
