"""An experiment that local clients can make its guard stop, on a real broker."""

GUARDED = {
    "arms": ["none", "coupon"],
    "holdout": 0.5,
    "reward": {"window": "1s", "grace": "2s"},
    "metrics": {"refund": {"better": "lower", "guard": 0.01}},
}


def do_harm(client, name, decisions=200):
    """Decide, and send a refund for each decision outside the holdout."""
    for _ in range(decisions):
        if (decision := client.decide(name)).reason != "holdout":
            client.reward(decision, metrics={"refund": 1})
    client.flush()
