"""JSON Schemas of the public formats. `python -m armstream_schemas.json_schemas` rewrites them."""

from pathlib import Path

import msgspec

from armstream_schemas import Context, DeadLetter, Decision, Outcome, Reward
from armstream_schemas.experiment_file import ExperimentFile

FOLDER = Path(__file__).with_name("json")

_TYPES = {
    "context": Context,
    "decision": Decision,
    "reward": Reward,
    "outcome": Outcome,
    "dead-letter": DeadLetter,
    "experiments": ExperimentFile,
}
_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def generate() -> dict[Path, bytes]:
    """What each file should hold."""
    schemas = {name: msgspec.json.schema(kind) for name, kind in _TYPES.items()}
    # The class gives both a default, so that `id` can be left out and still come first.
    schemas["reward"]["$defs"]["Reward"] |= {
        "required": ["experiment"],
        "anyOf": [{"required": ["id"]}, {"required": ["unit"]}],
    }
    return {
        FOLDER / f"{name}.schema.json": msgspec.json.format(msgspec.json.encode(_DIALECT | schema))
        + b"\n"
        for name, schema in schemas.items()
    }


if __name__ == "__main__":
    for path, text in generate().items():
        path.write_bytes(text)
