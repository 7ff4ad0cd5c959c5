"""Rewards that name a unit. A decision lives on its id's shard, so the unit's shard is told of it.

id's shard                       unit's shard
opens a window   ── sightings ─> keeps them in order of time
joins by id      ── notice ────> learns whether it was shown
joins the reward <─ credits ──── chooses a decision, once none can still come
closes           <─ released ─── forgets the sightings, once no reward can still come
"""
