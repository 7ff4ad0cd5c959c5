"""The history on an experiment's page."""

import re

import msgspec

from armstream.formats.experiments import write_stored
from armstream.formats.revisions import REVISION_HEADER, Revision
from testkit.console import pages, play
from testkit.engine import Rig

MARKUP = '</title><script>alert("x")</script>'


def test_a_change_is_listed_and_marked_on_the_curves_and_stays_text():
    rig = Rig()
    rig.apply(arms=["a", "b"], reward={"window": "1m"})
    play(rig, lambda decision, fields, rng: decision["arm"] == "a", steps=4)
    value, headers = write_stored(rig.catalog.entries["e"].experiment, frozenset(["arms"]))
    revision = Revision(2, rig.now, "update", MARKUP, MARKUP, [MARKUP])
    rig.catalog.apply(b"e", value, [*headers, (REVISION_HEADER, msgspec.json.encode(revision))])
    play(rig, lambda decision, fields, rng: decision["arm"] == "a", steps=4)

    page = pages(rig).experiment({"name": "e"}).body.decode()
    places = re.findall(r'<g class="mark open"><title>version 2,.*?x1="([\d.]+)%"', page, re.S)
    assert len(places) == 2
    assert all(40 < float(place) < 70 for place in places)
    assert "<script>alert" not in page
    # The author, the message and the change are each in the list and on two curves.
    assert page.count("&lt;script&gt;alert") == 9
