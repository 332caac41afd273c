"""Time CAUM's factored scoring against its equations for one candidate at a time, and beside NRMS and NAML.

    python benchmarks/caum_speed.py [PLOT.png]

The sizes are those of CAUM's authors, with 50 clicks and random news vectors. The plain form gets all its
candidates as one batch, so that it pays for no Python loop.
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from command_line import make_parser
from measure import describe_machine, median_seconds

from recbole_mindsim.model.caum import CandidateAwareMatcher
from recbole_mindsim.model.layers.basic import AttentionPooling, SelfAttention, match
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.studies.report.figures import panels

VECTOR_SIZE = 400
HEADS = 20
POOLING_SIZES = [400, 256]
HISTORY_LENGTH = 50
IMPRESSIONS = 2
PLAIN_CAUM = "CAUM per candidate"

Scorer = Callable[[torch.Tensor], torch.Tensor]
"""From candidates [impressions, candidates, size], it gives their scores [impressions, candidates]."""


def make_scorers() -> dict[str, Scorer]:
    """Return each model's untrained scoring function. All of them read the same random histories."""
    settings = find_model("CAUM").settings(
        {"embedding_size": VECTOR_SIZE, "n_heads": HEADS, "pooling_sizes": POOLING_SIZES}
    )
    caum = CandidateAwareMatcher(settings)
    self_attention = SelfAttention(VECTOR_SIZE, VECTOR_SIZE, HEADS)
    pooling = AttentionPooling(VECTOR_SIZE)
    histories = torch.randn(IMPRESSIONS, HISTORY_LENGTH, VECTOR_SIZE)
    mask = torch.ones(IMPRESSIONS, HISTORY_LENGTH, dtype=torch.bool)

    def plain_caum(candidates: torch.Tensor) -> torch.Tensor:
        """Treat each candidate as an impression by itself, with a copy of the history."""
        repeated_histories = histories.repeat_interleave(candidates.size(1), dim=0)
        repeated_mask = mask.repeat_interleave(candidates.size(1), dim=0)
        scores = caum.per_candidate(repeated_histories, repeated_mask, candidates.view(-1, 1, VECTOR_SIZE))
        return scores.view(IMPRESSIONS, -1)

    return {
        PLAIN_CAUM: plain_caum,
        "CAUM": lambda candidates: caum(histories, mask, candidates),
        "NRMS": lambda candidates: match(pooling(self_attention(histories, mask), mask), candidates),
        "NAML": lambda candidates: match(pooling(histories, mask), candidates),
    }


def time_scorers(scorers: dict[str, Scorer], candidate_count: int, repeats: int) -> dict[str, float]:
    """Return each scorer's milliseconds an impression. Print them, and how far CAUM's two forms differ."""
    candidates = torch.randn(IMPRESSIONS, candidate_count, VECTOR_SIZE)
    milliseconds = {}
    for name, scorer in scorers.items():
        milliseconds[name] = 1000 * median_seconds(partial(scorer, candidates), repeats) / IMPRESSIONS
    times = ", ".join(f"{name} {value:.2f}" for name, value in milliseconds.items())
    speedup = milliseconds[PLAIN_CAUM] / milliseconds["CAUM"]
    times_nrms = milliseconds["CAUM"] / milliseconds["NRMS"]
    difference = (scorers[PLAIN_CAUM](candidates) - scorers["CAUM"](candidates)).abs().max()
    print(f"{candidate_count:4} candidates: {times}")
    print(
        f"     CAUM is {speedup:.1f} times as fast as per candidate, and differs by at most {difference:.0e}."
    )
    print(f"     It takes {times_nrms:.1f} times as long as NRMS.")
    return milliseconds


def save_plot(path: str, candidate_counts: list[int], timings: list[dict[str, float]]) -> None:
    """Draw each scorer's time against the number of candidates. ``timings`` has an entry for each number."""
    figure, (axes,) = panels(1, 6, 3.2)
    for name in timings[0]:
        axes.loglog(candidate_counts, [timing[name] for timing in timings], marker="o", label=name)
    axes.set(xlabel="candidates", ylabel="milliseconds an impression")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("plot", nargs="?", help="an image file to write")
    parser.add_argument(
        "--candidates", type=int, nargs="+", default=[1, 5, 10, 20, 40, 80, 160], help="in an impression"
    )
    parser.add_argument("--repeats", type=int, default=7, help="the timed calls behind each median")
    return parser.parse_args()


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    scorers = make_scorers()
    print(f"Milliseconds an impression; {describe_machine()}")
    timings = [time_scorers(scorers, count, arguments.repeats) for count in arguments.candidates]
    if arguments.plot:
        save_plot(arguments.plot, arguments.candidates, timings)


if __name__ == "__main__":
    main()
