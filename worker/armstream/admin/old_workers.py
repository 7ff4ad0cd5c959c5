"""Workers of release 0.1.0: whether one is in the group, and what it could not handle."""

import logging
import re
import time
from typing import Any

import msgspec
from kafka import KafkaAdminClient, errors

from armstream.connect.kafka_clients import explained, open_admin
from armstream.formats import upgrade as first_release
from armstream.formats.experiments import write_stored
from armstream_schemas import ArmstreamError, Connection, Experiment
from armstream_schemas.resolve import takes_offers, untuned

log = logging.getLogger(__name__)

# A new cluster must first make the group's coordinator.
COORDINATOR_SECONDS = 15.0
_RETRY_SECONDS = 0.1
_OLD_WORKER = re.compile(r"armstream-[0-9a-f]{12}")


def group_of(connection: Connection) -> str:
    return f"{connection.prefix}.slots"


def has_old_worker(admin: KafkaAdminClient, group: str, patience: float) -> bool:
    """Waits `patience` seconds for a coordinator. Raises ArmstreamError, or kafka-python's own."""
    return any(_OLD_WORKER.fullmatch(it["client_id"]) for it in _members(admin, group, patience))


def refuse_with_old_worker(connection: Connection, what: str) -> None:
    """Raise ArmstreamError if one is in the group. `what` is the path of a key that is new."""
    if not connection.check_workers:
        return
    group = group_of(connection)
    with explained(connection), open_admin(connection) as admin:
        try:
            if has_old_worker(admin, group, COORDINATOR_SECONDS):
                raise ArmstreamError(
                    f"{what}: a worker of release 0.1.0 is in the group {group}, and cannot handle "
                    "this; upgrade or stop every such worker, and then try again"
                )
        except errors.GroupAuthorizationFailedError:
            raise ArmstreamError(
                f"{what}: a worker of release 0.1.0 could not handle this, and to rule one out "
                f"this user needs the ACL Describe on the group {group}"
            ) from None
        except errors.IncompatibleBrokerVersion:
            log.info("this broker cannot describe groups, so old workers are not looked for")


def new_keys(experiment: Experiment) -> list[str]:
    """The settings of a resolved experiment for which 0.1.0 would pass over its record."""
    record = msgspec.json.decode(write_stored(experiment))
    keys = ["arms: any"] if experiment.any_arms else []
    keys += [key for key in record if key not in first_release.SETTINGS]
    keys += [f"reward.{key}" for key in record["reward"] if key not in first_release.REWARD]
    if any(isinstance(arm, dict) and "features" in arm for arm in record["arms"]):
        keys.append("arms.features")
    if not keys and takes_offers(experiment):
        keys.append(f"policy: {experiment.policy_name}")
    if (known := first_release.default_options(experiment)) is not None:
        keys += [f"policy.{key}" for key in untuned(experiment).policy_options if key not in known]
    return keys


def _members(admin: KafkaAdminClient, group: str, patience: float) -> list[dict[str, Any]]:
    deadline = time.monotonic() + patience
    while True:
        try:
            found = admin.describe_groups([group])[group]
        except errors.CoordinatorNotAvailableError as error:
            found = {"error": str(error)}
        # kafka-python gives the error as text.
        problem = found["error"]
        if not problem or "GroupIdNotFound" in problem:
            return list(found["members"])
        if "GroupAuthorizationFailed" in problem:
            raise errors.GroupAuthorizationFailedError(group)
        if "Coordinator" not in problem or time.monotonic() >= deadline:
            raise ArmstreamError(f"cannot describe the group {group}: {problem}")
        time.sleep(_RETRY_SECONDS)
