experiments:
  coupon:
    arms: [none, ten-percent, half-price]
    reward: &spending                # all that the customer pays within the window
      {window: 3s, grace: 2s, by_unit: last, combine: sum, range: [0, 60]}
    holdout: 0.2
    holdout_group: offers            # the same customers get the first arm of both
  shipping:
    arms: [standard, free-over-30, express-only]
    reward: *spending
    holdout: 0.2
    holdout_group: offers

sources:
  orders:
    topic: demo-shop.orders
    where: "status == 'paid'"
    rewards:
      experiments: [coupon, shipping]
      unit: customer.id
      reward: total_cents
      scale: 0.01
      reward_id: order_id
