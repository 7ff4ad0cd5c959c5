"""python -m benchmarks.moving [sudden|daily|steady|batches|peers]..."""

import sys

from benchmarks.moving.regret import Case, measure

SHORT = {"rounds": 10_000, "batch": 100}
TABLES = {
    "sudden": [
        Case("payments", (None, "fall", "outage", "half-lost", "dead-feed"), 10),
        Case("clicks", (None, "fall", "outage", "half-lost"), 20),
        Case("baskets", (None, "fall"), 6),
        Case("cards", (None, "fall", "outage"), 4),
        Case("shelf-plain", (None, "outage"), 6, rounds=40_000, batch=50),
        Case("payments", ("outage",), 3, late=20),
    ],
    "daily": [
        Case("clicks", ("day-night",), 20),
        Case("clicks", ("day-night",), 6, rounds=2_000_000, batch=2_000),
    ],
    "steady": [
        *(Case(world, (None,), 4, **SHORT) for world in ("smooth", "linear", "price", "products")),
        Case("shelf", (None,), 3, **SHORT),
        *(Case(world, (None,), 4, rounds=50_000) for world in ("headlines", "prices", "b")),
    ],
    "batches": [
        Case("payments", ("outage",), 2, rounds=20_000, batch=1),
        Case("payments", ("fall", "outage"), 6, batch=5_000),
        Case("payments", ("outage",), 3, late=0),
    ],
}

for table in sys.argv[1:] or [*TABLES, "peers"]:
    if table == "peers":
        from benchmarks.moving.peers import race

        rows = race()
    else:
        print("| World | Change | Rounds | Batch | Late | Seeds | On | Off | Ratio | Back | Told |")
        rows = (row for case in TABLES[table] for row in measure(case))
    for row in rows:
        print(row, flush=True)
