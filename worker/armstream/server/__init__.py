"""`armstream serve`: a local client behind HTTP."""
