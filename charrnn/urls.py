"""URLs as data sources, and keeping their passwords and tokens out of files and messages."""

import hashlib
import os
import re

# The second form of user information is a password with an unescaped "/", "?" or "#" in it.
_USER = r"[^/?#]*@|[^/?#:\[]*:(?!\d*(?:[/?#]|$)).*@"
_PARTS = re.compile(rf"(?P<scheme>\w+://)(?:{_USER})?(?P<place>[^?#]*)")
_REDACTED = re.compile(r"#redacted-([0-9a-f]{16})$")


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def redact(name: str) -> str:
    """Replace a URL's user, password and query by the key of its download, so that a stored run
    can still find that copy. A path is returned unchanged."""
    parts = _PARTS.match(name) if is_url(name) else None
    if not parts or (public := parts["scheme"] + parts["place"]) == name:
        return name
    return f"{public}#redacted-{download_key(name)}"


def is_redacted(url: str) -> bool:
    return bool(_REDACTED.search(url))


def download_key(url: str) -> str:
    """The name of the URL's folder in the cache. It is the same for the redacted URL."""
    redacted = _REDACTED.search(url)
    return redacted[1] if redacted else hashlib.sha256(os.fsencode(url)).hexdigest()[:16]
