"""Bandit policies. To write your own, subclass `Policy` or `ContextualPolicy`."""

from armstream.policies.base import ContextualPolicy, Evidence, Outcomes, Policy
from armstream.policies.ties import best_of

__all__ = ["ContextualPolicy", "Evidence", "Outcomes", "Policy", "best_of"]
