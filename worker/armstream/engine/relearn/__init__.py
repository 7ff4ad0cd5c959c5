"""Relearning: a second model is taught from `outcomes`, and then takes the first one's place.

`apply --relearn` and `void` both work this way. The command does the heavy part in its own
process, so no worker is slowed, and a command that dies has changed nothing.

1. The command teaches a `Successor` all that `outcomes` holds.
2. It announces the relearning in `experiments`. From then on, shards send the learner that
   experiment's outcomes whole, as any model can read them, and the learner parks a copy.
3. Once every shard has said that it does so, the command reads on to the end of `outcomes`. Each
   outcome is now taught, or parked, or both. The successor remembers which it has just been taught.
4. It sends the successor to the learner, which publishes it beside the model, as a standby.
5. It publishes the new definition. Deciders switch to the standby as they read that. The learner
   teaches it the parked outcomes that it lacks, and gives it the ledger and the pending decisions.
"""
