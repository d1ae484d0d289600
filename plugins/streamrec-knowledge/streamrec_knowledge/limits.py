"""The limit on a fit's memory."""

from streamrec.plugin import Data, FitRefused, Model


def require_memory(data: Data, model: Model, needed: int) -> None:
    if needed > data.memory:
        raise FitRefused(
            f"{model.name} needs about {needed:,} bytes; raise the setting `fit_memory` to that"
        )
