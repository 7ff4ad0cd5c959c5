"""Limits on metrics: what has been spent, and what the arms are charged so that it stays within."""

from armstream.model.limits.spending import Spending

__all__ = ["Spending"]
