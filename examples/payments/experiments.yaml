experiments:
  route:
    arms:
      - north                            # the route that every payment took until now
      - south
      - {name: west, min_share: 0.2}     # the contract promises it a fifth
    reward: {window: 1s, grace: 1s}
    holdout: 0.1
