"""Worlds that move: noticing change, against standing still and against forgetting."""
