"""Regret and cost with an embedding of real text as the context."""
