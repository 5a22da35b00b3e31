"""The `[model]` table: how a fitted model is trained, gated and traded."""

from typing import Any, Literal

from pydantic import Field, field_validator

from wfo_dist.study.section import Section

Gate = Literal["gap", "shuffled"]


class ModelSettings(Section):
    passes: int | None = Field(default=None, ge=1, le=100_000)
    """Train with `partial_fit`, this many times over the samples. By default the estimator is fitted once."""
    withheld: float = 0.2
    """The share of the training samples that is kept from fitting to score the fit, or their count."""
    withhold: Literal["random", "blocks"] | None = None
    """Which samples are withheld: single ones at random, or up to four blocks placed at random. Samples whose
    labels overlap a block are not fitted. The default is `"random"` for a horizon of 1, else `"blocks"`."""
    gates: tuple[Gate, ...] | None = None
    """The checks that a fit must pass, or its fold stays flat. The default is both with `passes`, and otherwise
    none."""
    max_gap: float = Field(default=0.05, ge=0, le=1)
    """For the `"gap"` gate, the most by which the training and withheld hit rates may differ."""
    shuffles: int = Field(default=19, ge=9, le=10_000)
    """For the `"shuffled"` gate, the number of fits on shuffled labels that the real one must beat."""
    short: bool = False
    """Go short on a forecast below zero."""
    threshold: float = Field(default=0.0, ge=0)
    """Stay flat unless the forecast is further than this from zero."""
    choose_by: Literal["forecasts", "trading"] = "forecasts"
    """Whether cells are scored by the accuracy of their withheld forecasts, or by trading them."""

    @field_validator("withheld")
    @classmethod
    def _share_or_count(cls, withheld: float) -> float:
        if not (0 < withheld < 1 or (withheld >= 2 and withheld.is_integer())):
            raise ValueError("give a share of the training samples, such as 0.2, or a count of 2 or more")
        return withheld

    @field_validator("gates", mode="before")
    @classmethod
    def _listed(cls, gates: Any) -> Any:
        return [gates] if isinstance(gates, str) else gates

    def filled(self, horizon: int) -> "ModelSettings":
        """With the defaults that depend on the label and on the passes."""
        gates = self.gates if self.gates is not None else ("gap", "shuffled") if self.passes else ()
        withhold = (
            None if self.is_chosen_by_trading else self.withhold or ("random" if horizon == 1 else "blocks")
        )
        return self.model_copy(update={"gates": tuple(sorted(set(gates))), "withhold": withhold})

    @property
    def is_chosen_by_trading(self) -> bool:
        return self.choose_by == "trading"

    def has_gate(self, gate: Gate) -> bool:
        return gate in (self.gates or ())
