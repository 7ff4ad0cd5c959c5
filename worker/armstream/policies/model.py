"""The place of `Model` in release 0.1.0, which programs may still import it from."""

from armstream.model.model import Draw, Model

__all__ = ["Draw", "Model"]
