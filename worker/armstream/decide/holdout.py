"""Which units are held out. The hash is documented, so that a warehouse can repeat it."""

from hashlib import sha256


def unit_hash(experiment: str, unit: str) -> int:
    """The first four bytes, big-endian, of the SHA-256 of "<experiment>:<unit>"."""
    return int.from_bytes(sha256(f"{experiment}:{unit}".encode()).digest()[:4])


def is_held_out(experiment: str, unit: str, share: float) -> bool:
    """A unit that is held out stays so when the share grows."""
    return unit_hash(experiment, unit) < share * 2**32
