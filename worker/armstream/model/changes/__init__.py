"""Noticing change: an offset for each arm on top of any policy, and a list of what was seen."""

from armstream.model.changes.seen import NoticedChange
from armstream.model.changes.watch import Watch

__all__ = ["NoticedChange", "Watch"]
