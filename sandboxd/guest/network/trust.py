"""Makes the usual tools trust the operator's extra CA bundle."""

import os

from ...protocol.layout import CA_BUNDLE_NAME, GUEST_DIR

_SYSTEM = "/etc/ssl/certs/ca-certificates.crt"
_ORIGINAL = _SYSTEM + ".image"
FILES = (_SYSTEM, _ORIGINAL)
"""The files that `install` writes, which checkpoints leave out."""
_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
)


def install() -> None:
    """Add the operator's bundle to the system's, or restore the system's if there is none.

    Call this as root at every start, because the bundle may have changed or gone.
    """
    extra = os.path.join(GUEST_DIR, CA_BUNDLE_NAME)
    if not os.path.exists(extra):
        if os.path.exists(_ORIGINAL):
            os.replace(_ORIGINAL, _SYSTEM)
        return
    if not os.path.exists(_ORIGINAL):
        os.makedirs(os.path.dirname(_SYSTEM), exist_ok=True)
        open(_SYSTEM, "a").close()
        os.replace(_SYSTEM, _ORIGINAL)
    # In place, because a changed directory would count as the sandbox's own work.
    with open(_SYSTEM, "wb") as bundle:
        for path in (_ORIGINAL, extra):
            with open(path, "rb") as part:
                bundle.write(part.read() + b"\n")
    os.environ.update(dict.fromkeys(_VARIABLES, _SYSTEM))
