experiments:
  headline:
    arms: any                        # each story brings its own headlines,
    per_item: {forget_after: 3d}     # and learns its own best
    reward: {window: 3s, grace: 2s}  # real readers need minutes
    holdout: 0.2                     # these readers get each story's first headline
