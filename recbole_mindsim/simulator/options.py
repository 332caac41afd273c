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

from recbole_mindsim.core.errors import excerpt
from recbole_mindsim.core.settings import EnvId

DEFAULT_TURNOVER = 0.2

LONGEST_EPISODE = 10_000
_MAX_HEADLINES = 100


_ONLY_FOR_VISITS = dict.fromkeys(("days", "reward", "no_click_leaving"), "MINDSimVisits-v0 takes it")
_NOT_FOR_VISITS = {
    "episode_length": 'its episodes last some "days"',
    "clock": "it always has one",
    "turnover": "its pool follows the clock",
}


class EnvOptions(BaseModel):
    """The arguments of an environment. The preset ``env`` decides which of the others apply."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    env: EnvId = "MINDSim-v0"
    slate_size: PositiveInt = 10
    pool_size: PositiveInt = 100
    history_length: Annotated[int, Field(ge=0, le=100)] = 5
    split: Literal["train", "valid", "test"] = "train"
    user_source: Literal["generated", "log"] | None = None
    position_bias: NonNegativeFloat | None = None
    single_click: bool = False
    click_probabilities: bool = False
    device: str = "cpu"

    turnover: Annotated[float, Field(ge=0, le=1)] = DEFAULT_TURNOVER
    episode_length: Annotated[int, Field(gt=0, le=LONGEST_EPISODE)] | Literal["log"] = 20
    clock: bool = False

    days: Annotated[float, Field(gt=0, le=366)] | None = None
    reward: Literal["clicks", "seconds"] = "clicks"
    no_click_leaving: Annotated[float, Field(ge=0.01, le=1)] | None = None

    @property
    def follows_clock(self) -> bool:
        """Whether time passes between slates, and the pool is drawn from what the log was showing then."""
        return self.clock or self.lasts_for_days

    @property
    def lasts_for_days(self) -> bool:
        """Whether an episode lasts for some days, and not for a number of slates."""
        return self.env == "MINDSimVisits-v0"

    @property
    def _misplaced(self) -> dict[str, str]:
        """The arguments that this preset does not take, each with the reason."""
        return _NOT_FOR_VISITS if self.lasts_for_days else _ONLY_FOR_VISITS

    def arguments(self, **changes: Any) -> dict[str, Any]:
        """Return the arguments that apply to this preset, with ``changes``, as the environment takes them."""
        return self.model_dump(include=EnvOptions.model_fields.keys() - self._misplaced.keys()) | changes

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Refuse an argument that this environment does not take, and arguments that contradict each other.

        ``turnover`` is the share of the pool that is replaced after each slate. With ``clock`` it has no use, because
        each pool is then drawn afresh from what the log was showing at that time.
        """
        for key in self.model_fields_set & self._misplaced.keys():
            raise ValueError(f"Unknown setting {excerpt(key)} for this environment: {self._misplaced[key]}")
        # The settings of a site may leave either size open.
        if self.pool_size and self.slate_size and self.slate_size > self.pool_size:
            raise ValueError(
                f"slate_size ({self.slate_size}) cannot be more than pool_size ({self.pool_size})"
            )
        if self.clock and self.turnover != DEFAULT_TURNOVER:
            raise ValueError("turnover does not go with clock, where the pool follows the time")
        return self


def _with_categories(headlines: Any) -> Any:
    """Turn one title, or a list of them, into a dict from each title to an empty category."""
    titles = [headlines] if isinstance(headlines, str) else headlines
    is_list = isinstance(titles, list | tuple) and all(isinstance(title, str) for title in titles)
    return dict.fromkeys(titles, "") if is_list else titles or {}


Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]


class GymOptions(EnvOptions):
    """These are all arguments of ``gym.make``, some of which no command takes."""

    render_mode: Literal["ansi", "rgb_array"] | None = None
    user_number: bool = False
    hidden_state: bool = False
    headlines: Annotated[
        dict[Title, str], Field(max_length=_MAX_HEADLINES), BeforeValidator(_with_categories)
    ] = {}

    @model_validator(mode="after")
    def _headlines_fit(self) -> Self:
        """Refuse headlines that would fill more than half of the pool.

        Headlines are new titles that the caller adds, and they are drawn into a pool before any logged article.
        """
        if 2 * len(self.headlines) > self.pool_size:
            raise ValueError(
                f"{len(self.headlines)} headlines need a pool_size of at least {2 * len(self.headlines)}"
            )
        return self
