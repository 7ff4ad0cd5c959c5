"""Which Parquet files of a folder hold its table's rows.

Table formats keep old versions of their files beside the current ones. Hudi's names tell which is
current. The other formats need their own readers, so they are refused.
"""

import re
from pathlib import Path

from armstream_schemas import ArmstreamError

# What each format keeps at the root of a table.
_MARKS = {
    "a Delta": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Paimon": "snapshot/snapshot-[0-9]*",
}
# The id of a group of versions, the writing task, and the instant at which the write began.
_HUDI_FILE = re.compile(r"(.+)_\d+-\d+-\d+_(\d{14,17})\.parquet")
_HUDI_ACTION = re.compile(r"(\d+)(?:_\d+)?\.(.+)")


def parts_of(folder: Path) -> list[Path]:
    """Raises ArmstreamError, also for a folder that is inside a table or has one inside it."""
    # Writers mark what is no part of the table, such as _SUCCESS, by its first character.
    visible = [
        path
        for path in sorted(folder.rglob("*"))
        if not any(name[0] in "._" for name in path.relative_to(folder).parts)
    ]
    unfinished: set[str] = set()
    for root in (*folder.resolve().parents, folder, *filter(Path.is_dir, visible)):
        for kind, mark in _MARKS.items():
            if any(root.glob(mark)):
                raise needs_export(root, f"{kind} table")
        unfinished |= _unfinished_hudi_writes(root)
    if any(folder.rglob(".*_[0-9]*.log.[0-9]*")):
        raise needs_export(folder, "a Hudi table with log files")

    latest: dict[object, Path] = {}
    files = (path for path in visible if path.is_file() and path.stat().st_size)
    for path in sorted(files, key=_hudi_instant):
        if _hudi_instant(path) not in unfinished:
            version = _HUDI_FILE.fullmatch(path.name)
            latest[(path.parent, version[1]) if version else path] = path
    if not latest:
        raise ArmstreamError(f"{folder}: is a folder with no Parquet files")
    return sorted(latest.values())


def needs_export(path: Path, table: str) -> ArmstreamError:
    return ArmstreamError(f"{path}: the files of {table} may hold old and deleted rows; export it")


def _hudi_instant(path: Path) -> str:
    version = _HUDI_FILE.fullmatch(path.name)
    return version[2] if version else ""


def _unfinished_hudi_writes(root: Path) -> set[str]:
    """The instants that a table's timeline shows as begun and not as completed."""
    begun, completed = set[str](), set[str]()
    for path in (*root.glob(".hoodie/*"), *root.glob(".hoodie/timeline/*")):
        if action := _HUDI_ACTION.fullmatch(path.name):
            instant, state = action.groups()
            if state == "replacecommit":
                raise needs_export(root, "a Hudi table that was clustered or overwritten")
            (begun if state.endswith(("requested", "inflight")) else completed).add(instant)
    return begun - completed
