"""`keep_features: declared`: drop the other features before anything is relayed or stored."""

from armstream.decide.catalog import Catalog
from armstream.decide.columns import Contexts
from armstream.decide.reading import only_declared, with_features


def drop_undeclared_features(contexts: Contexts, catalog: Catalog) -> None:
    entry = catalog.entries.get(contexts.experiment) or catalog.ended[contexts.experiment]
    if entry.experiment.keep_features == "all":
        return
    for row, (features, record) in enumerate(zip(contexts.features, contexts.records, strict=True)):
        if features is not None:
            kept = contexts.features[row] = only_declared(features, entry.experiment.features)
            record.value = with_features(record.value, kept)
