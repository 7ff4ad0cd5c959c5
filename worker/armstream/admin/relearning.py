"""Announce a relearning in `experiments`, and publish a change of voided periods."""

import time

from msgspec.structs import replace

from armstream.admin.experiments import check_announced, record_of, to_change
from armstream.admin.experiments_topic import Write, make_change
from armstream.admin.signature import Signature
from armstream.decide.catalog import Catalog
from armstream.formats.experiments import RELEARNING_KEY
from armstream_schemas import ArmstreamError, Connection, Experiment


def announce(connection: Connection, name: str, read: Experiment) -> int:
    """Begin a relearning of an experiment that is still as it was `read`. Returns its time.

    It takes the place of any other, such as that of a command that died.
    """

    def plan(catalog: Catalog) -> tuple[int, list[Write]]:
        _check_unchanged(catalog, name, read)
        earlier = max(read.relearned, catalog.relearnings.get(name, 0))
        relearning = max(time.time_ns() // 1_000_000, earlier + 1)
        return relearning, [Write(RELEARNING_KEY + name.encode(), str(relearning).encode())]

    return make_change(connection, plan)


def withdraw(connection: Connection, name: str, relearning: int) -> None:
    """Give a relearning up, unless it has ended."""

    def plan(catalog: Catalog) -> tuple[None, list[Write]]:
        is_under_way = catalog.relearnings.get(name) == relearning
        return None, [Write(RELEARNING_KEY + name.encode())] * is_under_way

    make_change(connection, plan)


def publish_voids(
    connection: Connection,
    name: str,
    read: Experiment,
    after: Experiment,
    relearning: int,
    signature: Signature,
    details: tuple[str, ...],
) -> None:
    """Give an experiment the voided periods of `after`, and the model of a `relearning`, if any."""

    def plan(catalog: Catalog) -> tuple[None, list[Write]]:
        old = _check_unchanged(catalog, name, read)
        if relearning:
            check_announced(catalog, name, relearning)
        new = replace(old, voided=after.voided, relearned=relearning or old.relearned)
        record = record_of(name, new, old.given_keys - {"voided"})
        return None, [record._replace(action="void", details=details)]

    make_change(connection, plan, signature=signature)


def _check_unchanged(catalog: Catalog, name: str, read: Experiment) -> Experiment:
    if (stored := to_change(catalog, "change", name, None)) != read:
        raise ArmstreamError(
            f"{name} was changed meanwhile, so this change was not made; try again"
        )
    return stored
