"""What an experiment has shown: its totals, lift and regret, and their reading for people."""
