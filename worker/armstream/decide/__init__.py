"""From contexts and a model to decisions. No I/O, so the worker and applications share it."""
