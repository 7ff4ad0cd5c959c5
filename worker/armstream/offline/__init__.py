"""Work that needs no running worker: reading logs, evaluating, simulating and warm starts."""
