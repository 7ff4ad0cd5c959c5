"""Estimates and times, for the commands."""

from armstream.analysis.figures import duration, figure, with_interval

__all__ = ["duration", "figure", "with_interval"]
