"""One recent context and its offer. The console tries it, and it shows which arms are gone."""

from collections.abc import Container
from typing import Self

from msgspec import Raw, Struct

from armstream.decide.privacy import only_declared
from armstream.formats.updates import Closed, SampledOffer
from armstream.results.books.sample import arm_code
from armstream_schemas import Experiment
from armstream_schemas.experiment_parts import vector_length

_RENEWED_MS = 1_000
# The offer travels in every snapshot, and in a URL when it is tried.
_OFFER_BYTES = 3_000


class Example(Struct, omit_defaults=True):
    """The context of a recent outcome, with no id, unit, undeclared feature or arm's vector."""

    time: int
    # The context's features as the model reads them, a float32 each.
    features: bytes
    item: str = ""
    # The first arms of the offer, each with a JSON object of its features. Empty if all were open.
    arms: dict[str, bytes] = {}
    # How many arms had no room, and the `arm_code`s of those among them that the ledger knows.
    more_arms: int = 0
    more_codes: list[int] = []

    @classmethod
    def of(cls, closed: Closed, offer: SampledOffer, experiment: Experiment) -> Self:
        start = offer.row * (len(closed.features) // len(closed.arms))
        features = closed.features[start : start + 4 * len(experiment.encoded_features)]
        item = closed.items[offer.row] if offer.row < len(closed.items) else ""
        return cls(closed.times[offer.row], features, item)

    def add_offer(self, offer: SampledOffer, experiment: Experiment, known: Container[str]) -> None:
        kept = {name for name, kind in experiment.arm_features.items() if not vector_length(kind)}
        names, room = list(dict.fromkeys(offer.arms or ())), _OFFER_BYTES
        for name in names:
            features = bytes(only_declared(Raw(offer.arm_features.get(name, b"{}")), kept))
            if (room := room - len(name.encode()) - len(features)) < 0:
                break
            self.arms[name] = features
        more = names[len(self.arms) :]
        self.more_arms = len(more)
        self.more_codes = [arm_code(name) for name in more if name in known]


def renewed(
    example: Example | None, closed: Closed, experiment: Experiment, known: Container[str]
) -> Example | None:
    """The last of these outcomes whose offer is known, unless `example` is about as recent."""
    last = len(closed.arms) - 1
    offer = closed.sampled_offers[-1] if closed.sampled_offers else SampledOffer(last, last, last)
    if example and closed.times[offer.row] < example.time + _RENEWED_MS:
        return example
    example = Example.of(closed, offer, experiment)
    example.add_offer(offer, experiment, known)
    return example
