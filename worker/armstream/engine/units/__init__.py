"""Rewards that name a unit. A decision lives on its id's shard, so the unit's shard is told of it.

The open decisions that a unit's rewards may go to are its *candidates*.

id's shard                        unit's shard
opens a window   ── candidates ─> keeps them in order of time
joins by id      ── notice ─────> learns whether a candidate was shown
joins the reward <─ credits ───── chooses a candidate, once no other can still come
closes           <─ released ──── forgets the candidates, once no reward can still come
"""
