"""Keep web pages away from HTTP routes that no key guards.

A page can have its visitor's browser post to any address that the visitor can reach, and the
request then has a foreign `Origin`. To read answers too, the page's owner points the page's own
name at that address (DNS rebinding), and the request then has a foreign `Host`.
"""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

# What nobody can register in the public DNS: an address, a name with no dot, or a private domain.
_PRIVATE = re.compile(r"[\d.]+|\[.*\]|[^.]*|.*\.(localhost|local|internal|svc|home\.arpa)")


class AllowedHosts:
    """The private names, the one that a listener is bound to, and those of `--allowed-hosts`."""

    def __init__(self, listener: str, allowed: str | None) -> None:
        self._listener = listener.lower()
        self._patterns = list(map(_name_in, (allowed or "").replace(",", " ").split()))
        self.refusal = lru_cache(maxsize=64)(self._refusal)

    def _refusal(self, host: str, origin: str | None = None) -> str | None:
        """Why a request with these two headers is refused, or None if it is not."""
        name = _name_in(host)
        if not (_PRIVATE.fullmatch(name) or name == self._listener or self._is_listed(name)):
            return f"the Host {name!r:.200} is not known; if it is yours, add it to --allowed-hosts"
        # A proxy may have replaced the Host, so a page on a listed name is not foreign.
        if origin and origin.partition("://")[2] != host and not self._is_listed(_name_in(origin)):
            return f"a page of {origin!r:.200} may not call this server; see --allowed-hosts"
        return None

    def _is_listed(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._patterns)


def _name_in(address: str) -> str:
    """The host's name alone.

    >>> _name_in("https://Bandit.example.:8443/"), _name_in("[::1]:8080")
    ('bandit.example', '[::1]')
    """
    return re.sub(r"^\w+://|\.?(:\d*)?/?$", "", address.lower())
