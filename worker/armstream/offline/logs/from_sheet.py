"""A sheet's rows as logged outcomes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from armstream.csv.sheet import Sheet
from armstream.csv.values import NO_TEXT
from armstream.offline.logs.arms import arms_of
from armstream.offline.logs.cells import json_cells, name_cells, optional, ungrouped
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.features import arm_features_of, features_of
from armstream.offline.logs.from_json import reader_of
from armstream.offline.logs.metrics import metrics_of
from armstream.offline.logs.outcome import LoggedOutcome
from armstream.offline.logs.rankings import positions_of, rankings_of


def outcomes_of(sheet: Sheet, columns: Columns, *, is_topic: bool = False) -> list[LoggedOutcome]:
    """Raises ArmstreamError."""
    metrics = metrics_of(sheet, columns)
    is_all_metrics = not (columns.needs_reward or sheet.find("reward")) and "metrics" in metrics
    rewards = np.zeros(len(sheet)) if is_all_metrics else sheet.numbers(columns.reward or "reward")
    parts: dict[str, Sequence[Any]] = {
        "reward": optional(rewards),
        **metrics,
        "features": features_of(sheet, columns, is_topic),
        **_outcome_fields(sheet, columns),
    }
    if columns.read_probabilities and (probability := columns.find(sheet, "probability")):
        parts["probability"] = optional(sheet.numbers(probability))
    if time := columns.find(sheet, "time"):
        parts["time"] = optional(sheet.times(time))
    if columns.actions or _has_actions_alone(sheet, columns):
        parts["arm"], parts["action"] = [""] * len(sheet), _actions(sheet, columns.actions)
    else:
        parts |= _offer_fields(sheet, columns) | arm_features_of(sheet, columns, is_topic)
        # Names inside JSON cells are exact, and the arm's own cell must agree with them.
        exact = columns.exact_arms or "ranking" in parts or "arm_features" in parts
        parts["arm"], parts["arms"] = arms_of(sheet, columns, exact=exact)

    rows: list[LoggedOutcome] = []
    for values in zip(*parts.values(), strict=True):
        try:
            rows.append(LoggedOutcome(**dict(zip(parts, values, strict=True))))
        except ValueError as error:
            raise sheet.error(str(error), len(rows)) from None
    return rows


def _outcome_fields(sheet: Sheet, columns: Columns) -> dict[str, Sequence[Any]]:
    """The further columns that an export of the outcomes topic has."""
    parts: dict[str, Sequence[Any]] = {}
    for name in ("reason", "status"):
        if columns.find(sheet, name):
            word = {cell: cell.casefold() or None for cell in set(sheet.cells(name))}
            parts[name] = [word[cell] for cell in sheet.cells(name)]
    if columns.find(sheet, "experiment"):
        parts["experiment"] = [cell or None for cell in sheet.cells("experiment")]
    if columns.find(sheet, "epoch"):
        epochs = optional(sheet.numbers("epoch", whole=True))
        parts["epoch"] = [None if epoch is None else int(epoch) for epoch in epochs]
    if columns.find(sheet, "mixed"):
        parts["mixed"] = (np.nan_to_num(sheet.numbers("mixed")) != 0).tolist()
    return parts


def _offer_fields(sheet: Sheet, columns: Columns) -> dict[str, Sequence[Any]]:
    """Items and rankings."""
    parts: dict[str, Sequence[Any]] = {}
    for part in ("item", "id"):
        if name := columns.find(sheet, part):
            missing = () if sheet.is_json else NO_TEXT
            parts[part] = [
                None if cell.lower() in missing else cell or None
                for cell in ungrouped(sheet, name_cells(sheet, name))
            ]
    if rankings := rankings_of(sheet, columns):
        if name := columns.find(sheet, "position"):
            raise sheet.error(f"has both whole rankings and {name!r}; keep one of the two columns")
        parts["ranking"] = rankings
    elif name := columns.find(sheet, "position"):
        parts["position"] = positions_of(sheet, name)
    return parts


def _has_actions_alone(sheet: Sheet, columns: Columns) -> bool:
    """Whether these are the outcomes of an experiment with continuous arms."""
    arm, action = columns.find(sheet, "arm"), columns.find(sheet, "action")
    if not action or (arm and all(sheet.cells(arm))):
        return False
    return any(cell.startswith("{") for cell in sheet.cells(action))


def _actions(sheet: Sheet, names: Sequence[str]) -> list[dict[str, float] | None]:
    if sheet.find("action") and "action" not in names:
        return json_cells(sheet, "action", reader_of(dict[str, float]), "a JSON object of numbers")
    values = [optional(sheet.numbers(sheet.find(f"action.{name}") or name)) for name in names]
    return [
        {name: value for name, value in zip(names, row, strict=True) if value is not None}
        for row in zip(*values, strict=True)
    ]
