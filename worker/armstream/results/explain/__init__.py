"""Why an id or a unit got its arm, and what came of it."""
