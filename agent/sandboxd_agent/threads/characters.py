"""Which characters the name of a person's file may have."""

import re
from typing import Any

from sandboxd.errors import Invalid

# Controls, line breaks, halves of characters, and marks that reverse text to disguise a name.
# Unusual spaces and joiners are allowed: macOS, Persian and emoji put them in ordinary names.
_FORBIDDEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def check_characters(name: str) -> None:
    if found := _FORBIDDEN.search(name):
        raise Invalid(f"The name {name[:80]!r} has the control character U+{ord(found[0]):04X}.")


def well_formed(value: Any) -> Any:
    """JSON can carry half of a character, which UTF-8 cannot. Halves are joined or replaced."""
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if isinstance(value, dict):
        return {well_formed(key): well_formed(inner) for key, inner in value.items()}
    return [well_formed(inner) for inner in value] if isinstance(value, list) else value
