"""A model that an earlier release stored takes in a new category."""

import msgspec
import numpy as np
import pytest

from armstream.admin.changes import plan_change
from armstream.admin.export import definition_of
from armstream.decide.store import open_snapshot
from armstream.formats.experiments import lineage_of, read_stored, write_stored
from armstream.model import Offers
from armstream_schemas import parse_experiment
from tests.upgrade.mid_flight import GOLDEN, load, reopen


@pytest.mark.parametrize("path", sorted(GOLDEN.iterdir()), ids=lambda path: path.name)
def test_it_keeps_its_name_and_its_predictions(path):
    rig = reopen(load(path))
    with_lists = [
        entry for entry in rig.catalog.entries.values() if entry.experiment.category_lists
    ]
    assert with_lists
    for entry in with_lists:
        old, definition, features = entry.experiment, definition_of(entry.experiment), {}
        for place, categories in old.category_lists.items():
            section, _, feature = place.partition(".")
            definition[section][feature] = ["brand new", *categories]
            features[feature] = categories[-1]
        new = parse_experiment(entry.name, definition)
        change = plan_change(entry.name, old, new, reset=False, new_epoch=0)
        grown = read_stored(entry.name, *write_stored(change.experiment, new.given_keys))
        assert grown.added_categories
        assert lineage_of(grown) == entry.terms.lineage

        snapshot, predictions = rig.snapshots.of(entry.name, entry.terms.lineage), []
        for model in (open_snapshot(old, snapshot), open_snapshot(grown, snapshot)):
            x, _ = model.encode([msgspec.json.encode(features)], rig.now)
            if old.actions:
                predictions.append(model.best_actions(x))
            else:
                offers = Offers(x, [old.arm_names or ["a", "b"]], ["item"])
                predictions.append(model.predict(offers, rig.now))
        np.testing.assert_allclose(*predictions, atol=1e-5)
