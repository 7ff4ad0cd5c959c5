"""Statistics by item and arm: their rows, where those are kept, and what items share."""
