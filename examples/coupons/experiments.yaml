experiments:
  coupon:
    arms:
      - {name: none, value: 0}
      - {name: five-off, value: 5}
      - {name: twenty-five-off, value: 25}
    metrics:                         # the reward is the margin: profit less discount
      profit: {weight: 1}
      # The simulated shop is a busy one, with 17 million customers a day.
      discount: {weight: -1, better: lower, at_most: 60000000, per: 1d}
      refund: {better: lower, guard: 0.05}
    reward: &margin                  # of all that the customer orders within the window
      {window: 3s, grace: 2s, by_unit: last, range: [0, 60]}
    holdout: 0.2
    holdout_group: offers            # the same customers get the first arm of both
  shipping:
    arms: [standard, free-over-30, express-only]
    metrics: {profit: {weight: 1}, discount: {weight: -1, better: lower}, refund: {better: lower}}
    reward: *margin
    holdout: 0.2
    holdout_group: offers

sources:
  orders:
    topic: demo-shop.orders
    where: "status != 'declined'"
    rewards:
      experiments: [coupon, shipping]
      unit: customer.id
      metrics: {profit: profit_cents, discount: discount_cents, refund: refunded_items}
      scale: {profit: 0.01, discount: 0.01}
      reward_id: event_id
