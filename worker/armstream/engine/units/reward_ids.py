"""A `reward_id` counts once for an experiment and unit, wherever its copies would go."""

import heapq
from collections import defaultdict
from collections.abc import Callable

from armstream.engine.changelog import Changelog
from armstream.formats.state import StoredReward
from armstream.formats.units import RewardIds

_ROWS = 1_000


class CountedIds:
    """The reward ids that have been counted, each with its unit, until their windows are over."""

    def __init__(self, changelog: Changelog) -> None:
        self.count = 0
        self._changelog = changelog
        self._table = changelog.table("reward-ids", RewardIds)
        self._keys: defaultdict[str, set[str]] = defaultdict(set)
        self._expiry: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        self._new: dict[str, tuple[str, RewardIds]] = {}
        for key, ids in self._table.rows.items():
            self._keys[ids.experiment].update(ids.keys)
            self.count += len(ids.keys)
            heapq.heappush(self._expiry[ids.experiment], (ids.until, key))

    def has(self, name: str, reward: StoredReward) -> bool:
        counted = self._keys.get(name, ())
        # 0.2.0 stored ids with no kind, which stand for every kind.
        return any(_key(reward, kind) in counted for kind in ("", *reward.kinds()))

    def add(self, name: str, reward: StoredReward, until: int) -> None:
        """Call `store` before the step ends."""
        if name in self._new and len(self._new[name][1].keys) >= _ROWS:
            self.store()
        if name not in self._new:
            self._new[name] = self._changelog.new_key(), RewardIds(name, until, [])
        ids, keys = self._new[name][1], [_key(reward, kind) for kind in sorted(reward.kinds())]
        ids.until = max(ids.until, until)
        ids.keys += keys
        self._keys[name].update(keys)
        self.count += len(keys)

    def store(self) -> None:
        for name, (key, ids) in self._new.items():
            self._table.put(key, ids)
            heapq.heappush(self._expiry[name], (ids.until, key))
        self._new.clear()

    def any_expired(self, read_until: Callable[[str], int]) -> bool:
        return any(expiry[0][0] <= read_until(name) for name, expiry in self._expiry.items())

    def forget_expired(self, read_until: Callable[[str], int], most: int) -> None:
        for name, expiry in list(self._expiry.items()):
            until = read_until(name)
            while most > 0 and expiry and expiry[0][0] <= until:
                keys = self._table.delete(heapq.heappop(expiry)[1]).keys
                self._keys[name].difference_update(keys)
                self.count, most = self.count - len(keys), most - len(keys)
            if not expiry:
                del self._expiry[name], self._keys[name]


def _key(reward: StoredReward, kind: str) -> str:
    """The lengths keep the parts apart."""
    key = f"{len(reward.id)}/{reward.id}{reward.reward_id}"
    return f"{len(kind)}{kind}{key}" if kind else key
