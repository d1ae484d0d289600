"""The `hybrid` model: its options, and the choice of a strategy."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, model_validator

from streamrec.plugin import Data, Model, Several
from streamrec_hybrid.strategies import Cascade, Strategy, Switching, Weighted

STRATEGIES: dict[str, type[Strategy]] = {
    "weighted": Weighted,
    "switching": Switching,
    "cascade": Cascade,
}
_NAMES: TypeAdapter[tuple[str, ...]] = TypeAdapter(Several[str])


class Hybrid(Model):
    """A weighted, switching or cascade combination of named pipelines."""

    name = "hybrid"
    gives = "both"
    live = True

    parts: Several[str] = Field(
        min_length=2, description="Pipelines or models, by name, as in predict+mf."
    )
    how: Literal["weighted", "switching", "cascade"] = Field(
        default="weighted", description="How they are combined.", json_schema_extra={"tune": False}
    )
    weights: Several[Annotated[float, Field(ge=0, le=1e9)]] = Field(
        default=(), description="Weighted: each part's weight; else 1."
    )
    needs: Several[Annotated[int, Field(ge=0, le=10**9)]] = Field(
        default=(),
        description="Switching: the ratings that each part but the last needs of a user; else 5.",
    )
    shortlists: Several[Annotated[int, Field(ge=1, le=10**9)]] = Field(
        default=(), description="Cascade: the items that each part but the last hands on; else 100."
    )

    @model_validator(mode="before")
    @classmethod
    def _with_default_numbers(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Spelled out, the numbers in use are there for `tune` to vary, and no others."""
        strategy = STRATEGIES.get(given.get("how", "weighted"))
        if strategy is None or "parts" not in given:
            return given
        count = strategy.numbers_for(len(_NAMES.validate_python(given["parts"])))
        return {strategy.option: (strategy.default,) * count} | given

    @model_validator(mode="after")
    def _numbers_fit(self) -> Self:
        for how, strategy in STRATEGIES.items():
            given, count = (
                len(getattr(self, strategy.option)),
                strategy.numbers_for(len(self.parts)),
            )
            if how != self.how and given:
                raise ValueError(f"`{strategy.option}` goes with how={how}")
            if how == self.how and given != count:
                raise ValueError(f"{len(self.parts)} parts take {count} of `{strategy.option}`")
        if self.weights and not any(self.weights):
            raise ValueError("give one of the `weights` a value above 0")
        return self

    def consults(self, predicting: bool) -> tuple[str, ...]:
        return self.parts[-1:] if predicting and self.how == "cascade" else self.parts

    def fit(self, data: Data) -> Strategy:
        strategy = STRATEGIES[self.how]
        return strategy(data, self.parts, getattr(self, strategy.option))
