"""Which units take part, and which of those are held out.

The hashes are documented, so that a warehouse can repeat them.
"""

from hashlib import sha256

from armstream.policies.arrays import Floats, Indices


def _digest(name: str, unit: str) -> bytes:
    return sha256(f"{name}:{unit}".encode()).digest()


def unit_hash(group: str, unit: str) -> int:
    """The first four bytes, big-endian, of the SHA-256 of "<group>:<unit>"."""
    return int.from_bytes(_digest(group, unit)[:4])


def is_held_out(group: str, unit: str, share: float) -> bool:
    """The group is `holdout_group`, or else the experiment. A larger share keeps the same units."""
    return unit_hash(group, unit) < share * 2**32


def takes_part(experiment: str, unit: str, rollout: float) -> bool:
    """This goes by the next four bytes, so it says nothing of who is held out."""
    return rollout == 1 or int.from_bytes(_digest(experiment, unit)[4:8]) < rollout * 2**32


def unit_mark(experiment: str, unit: str) -> int:
    """All that a learner knows of a unit: its `unit_hash`, and above that, its place in a rollout.

    >>> import numpy as np
    >>> [place] = rollout_places(np.array([unit_mark("coupon", "ann")])).tolist()
    >>> takes_part("coupon", "ann", place), takes_part("coupon", "ann", place + 1e-6)
    (False, True)
    """
    digest = _digest(experiment, unit)
    return int.from_bytes(digest[4:7] + digest[:4])


def rollout_places(marks: Indices) -> Floats:
    """The rollout above which each unit takes part."""
    return (marks >> 32) / 2**24
