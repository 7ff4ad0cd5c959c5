"""A table of past A/B tests as worlds: one row an arm, with its impressions and clicks."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from armstream.csv.sheet import Sheet, read_sheet
from armstream_producers.worlds.base import Floats
from armstream_producers.worlds.plain import Means


def read_tests(path: Path | str) -> list[Means]:
    """One world for each test with two arms or more, as long as the test's own impressions.

    An arm's observed click rate is taken as its true mean. A table with no column that names the
    test holds a single one. Rows for the same arm of a test, such as one a day, are added up.
    """
    sheet = read_sheet(path, needs=["impressions", "clicks"])
    shown, clicks = (sheet.numbers(name, whole=True) for name in ("impressions", "clicks"))
    for row in np.flatnonzero(~((clicks >= 0) & (clicks <= shown)))[:1]:
        raise sheet.error("needs impressions and clicks, with clicks from 0 to impressions", row)

    tests: dict[str, dict[object, Floats]] = defaultdict(dict)
    for row, (test, arm) in enumerate(_tests_and_arms(sheet)):
        if shown[row] > 0:
            tests[test][arm] = tests[test].get(arm, 0) + np.array([clicks[row], shown[row]])
    counts = {name: np.array([*arms.values()]).T for name, arms in tests.items() if len(arms) > 1}
    worlds = [Means((c / n).tolist(), name, int(n.sum())) for name, (c, n) in counts.items()]
    if not worlds:
        raise sheet.error("has no test in which two arms or more were shown")
    if lone := len(tests) - len(worlds):
        sheet.note(f"left out {lone:,} tests with only one arm")
    worlds[0].notes = sheet.notes
    return worlds


def _tests_and_arms(sheet: Sheet) -> Iterator[tuple[str, object]]:
    test = sheet.find("test_id", "test", "experiment_id", "experiment")
    arm = sheet.find("arm", "variant")
    if test is None:
        # A column whose values repeat may be what tells tests apart.
        for name in set(sheet.names) - {sheet.column("impressions"), sheet.column("clicks")}:
            if 1 < len(set(sheet.cells(name))) < len(sheet):
                raise sheet.error(
                    f"needs a column 'test_id' that names the test; {sheet.listing()}"
                )
    tests = sheet.categories(test) if test else [Path(sheet.source).name] * len(sheet)
    arms = sheet.categories(arm) if arm else [None] * len(sheet)
    for row, test_name in enumerate(tests):
        if test_name is None:
            raise sheet.error(f"has no {test!r}", row)
        yield test_name, arms[row] or row
