"""The live definitions, as a file that `apply` accepts with no change."""

import io
import logging
import re
from collections.abc import Collection
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from armstream.admin.experiments import cannot_read
from armstream.admin.experiments_topic import read_catalog
from armstream.admin.history import experiment_at
from armstream.admin.sources import readable_sources
from armstream_schemas import Connection, Experiment
from armstream_schemas.errors import no_such
from armstream_schemas.setting_paths import flat_settings, nested
from armstream_schemas.source_file import spell_source

# Text that no reader of YAML takes for anything else. Helm's reads `no` as false.
_BARE = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)\Z)[a-z][\w.-]*|\d+(ms|[smhdw])", re.I)
_UNSET: dict[str, Any] = flat_settings(msgspec.to_builtins(Experiment(arms="any"))) | {"arms": []}

_log = logging.getLogger(__name__)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        style = None if _BARE.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def export(connection: Connection, names: Collection[str] = ()) -> dict[str, Any]:
    """All experiments and sources; or those named, with the sources that feed only them."""
    catalog = read_catalog(connection)
    experiments, sources = catalog.experiments(), readable_sources(catalog)
    for name in sorted(catalog.faulty.keys() & (names or catalog.faulty)):
        instead = "exported as it was earlier" if name in experiments else "left out"
        _log.warning("%r is %s: %r", name, instead, cannot_read(catalog, name))
    for name in sorted(catalog.sources.keys() - sources.keys()):
        _log.warning("the source %r is left out, as a later release wrote it", name)
    for name in set(names) - experiments.keys():
        raise no_such("experiment", name, experiments)
    chosen = set(names or experiments)
    document = {"experiments": {name: definition_of(experiments[name]) for name in sorted(chosen)}}
    feeding = [name for name in sorted(sources) if chosen.issuperset(sources[name].experiments)]
    if feeding := feeding if names else sorted(sources):
        document["sources"] = {name: spell_source(sources[name]) for name in feeding}
    return document


def export_version(connection: Connection, name: str, version: int) -> dict[str, Any]:
    """One experiment as that version of its history left it. Sources have no history."""
    experiment = experiment_at(read_catalog(connection), name, version)
    return {"experiments": {name: definition_of(experiment)}}


def definition_of(experiment: Experiment) -> dict[str, Any]:
    """Its policy in full, as a later release's may differ, and all else that is no default."""
    unset = _UNSET | {
        "baseline": next(iter(experiment.arm_names), None),
        "reward.grace": f"{msgspec.structs.replace(experiment.reward, grace=None).grace_ms}ms",
    }
    settings = flat_settings(msgspec.json.decode(msgspec.json.encode(experiment)))
    del settings["epoch"], settings["resumed"], settings["relearned"], settings["first_categories"]
    return nested(
        {
            key: value
            for key, value in settings.items()
            if key.startswith("policy.")
            or value not in (_UNSET[key], unset[key])
            or (value and key in experiment.given_keys)
        }
    )


def as_yaml(document: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    # Folding a long line could change the spaces in a name.
    yaml.width = 2**30
    yaml.dump(document, text)
    return text.getvalue()
