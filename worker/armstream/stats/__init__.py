"""What happened in an experiment: its ledger, regret estimate and lift."""
