"""The arguments of the environments. ``MINDSimEnv`` says what each means."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

LONGEST_EPISODE = 10_000
MOST_HEADLINES = 100


class SharedOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    slate_size: PositiveInt = 10
    pool_size: PositiveInt = 100
    history_length: Annotated[int, Field(ge=0, le=100)] = 5
    split: Literal["train", "valid", "test"] = "train"
    user_source: Literal["generated", "log"] | None = None
    position_bias: NonNegativeFloat = 0.0
    single_click: bool = False
    click_probabilities: bool = False
    device: str = "cpu"

    @model_validator(mode="after")
    def _slate_fits(self) -> Self:
        if self.slate_size > self.pool_size:
            raise ValueError(
                f"slate_size ({self.slate_size}) cannot be more than pool_size ({self.pool_size})"
            )
        return self


class EnvOptions(SharedOptions):
    turnover: Annotated[float, Field(ge=0, le=1)] = 0.2
    episode_length: Annotated[int, Field(gt=0, le=LONGEST_EPISODE)] | Literal["log"] = 20
    clock: bool = False

    @model_validator(mode="after")
    def _one_way_to_renew_pools(self) -> Self:
        if self.clock and "turnover" in self.model_fields_set and self.turnover != EnvOptions().turnover:
            raise ValueError("turnover does not go with clock, where the pool follows the time")
        return self


class VisitOptions(SharedOptions):
    days: Annotated[float, Field(gt=0, le=366)] | None = None
    reward: Literal["clicks", "seconds"] = "clicks"
    no_click_leaving: Annotated[float, Field(ge=0.01, le=1)] | None = None


def _with_categories(headlines: Any) -> Any:
    titles = [headlines] if isinstance(headlines, str) else headlines
    is_list = isinstance(titles, list | tuple) and all(isinstance(title, str) for title in titles)
    return dict.fromkeys(titles, "") if is_list else titles or {}


Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]


class ExtraOptions(BaseModel):
    """Those that only ``gym.make`` takes, and no command."""

    user_number: bool = False
    hidden_state: bool = False
    headlines: Annotated[
        dict[Title, str], Field(max_length=MOST_HEADLINES), BeforeValidator(_with_categories)
    ] = {}
