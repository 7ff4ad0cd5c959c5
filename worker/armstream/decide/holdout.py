"""Which units are held out. The hash is documented, so that a warehouse can repeat it."""

from hashlib import sha256


def unit_hash(group: str, unit: str) -> int:
    """The first four bytes, big-endian, of the SHA-256 of "<group>:<unit>"."""
    return int.from_bytes(sha256(f"{group}:{unit}".encode()).digest()[:4])


def is_held_out(group: str, unit: str, share: float) -> bool:
    """The group is `holdout_group`, or else the experiment. A larger share keeps the same units."""
    return unit_hash(group, unit) < share * 2**32
