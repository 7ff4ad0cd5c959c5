"""The running totals that a learner keeps beside its model, and stores in each snapshot."""
