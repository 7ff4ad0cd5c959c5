"""The model of an experiment: it wraps any policy, for any shape, and draws from it."""

from armstream.model.changes import NoticedChange
from armstream.model.dumps import changes_in
from armstream.model.model import Model
from armstream.model.offers import Offers, Picks
from armstream.policies.offers import Shown

__all__ = ["Model", "NoticedChange", "Offers", "Picks", "Shown", "changes_in"]
