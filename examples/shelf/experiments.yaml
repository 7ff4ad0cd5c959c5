experiments:
  shelf:
    arms: any                        # each request lists what is in stock
    positions: 3
    features:
      device: [phone, desktop]
    arm_features:                    # so a new product is judged from its first showing
      kind: [audio, books, games, garden, kitchen]
      price: {min: 0, max: 100}
    reward: {window: 3s, grace: 2s}  # real shoppers need minutes
    holdout: 0.2                     # these shoppers get the first three in stock
