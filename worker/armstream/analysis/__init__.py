"""What a live experiment or a log of past decisions tells: status, evaluate and warm start."""
