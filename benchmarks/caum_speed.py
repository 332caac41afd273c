"""CAUM's factored scoring against its equations per candidate, and beside NRMS and NAML.

    python benchmarks/caum_speed.py [PLOT.png]

The sizes are those of CAUM's authors, with 50 clicks and random news vectors. The plain form gets all its
candidates as one batch, so that it pays for no Python loop.
"""

import sys

import torch
from measure import machine, median_seconds

from recbole_mindsim.model.caum import CandidateAwareMatcher
from recbole_mindsim.model.layers.basic import AttentionPooling, SelfAttention, match
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.studies.report.figures import panels

SIZE, HEADS, CLICKS, IMPRESSIONS = 400, 20, 50, 2
CANDIDATES = [1, 5, 10, 20, 40, 80, 160]


@torch.no_grad()
def main() -> None:
    settings = find_model("CAUM").settings(
        {"embedding_size": SIZE, "n_heads": HEADS, "pooling_sizes": [400, 256]}
    )
    caum, attention, pool = (
        CandidateAwareMatcher(settings),
        SelfAttention(SIZE, SIZE, HEADS),
        AttentionPooling(SIZE),
    )
    clicks, present = (
        torch.randn(IMPRESSIONS, CLICKS, SIZE),
        torch.ones(IMPRESSIONS, CLICKS, dtype=torch.bool),
    )

    def per_candidate(news: torch.Tensor) -> torch.Tensor:
        copies = (each.repeat_interleave(news.size(1), dim=0) for each in (clicks, present))
        return caum.per_candidate(*copies, news.view(-1, 1, SIZE)).view(IMPRESSIONS, -1)

    forms = {
        "CAUM per candidate": per_candidate,
        "CAUM": lambda news: caum(clicks, present, news),
        "NRMS": lambda news: match(pool(attention(clicks, present), present), news),
        "NAML": lambda news: match(pool(clicks, present), news),
    }
    times = {name: [] for name in forms}
    print(f"Milliseconds an impression; {machine()}")
    for count in CANDIDATES:
        news = torch.randn(IMPRESSIONS, count, SIZE)
        for name, form in forms.items():
            times[name].append(1000 * median_seconds(lambda: form(news), 7) / IMPRESSIONS)  # noqa: B023
        print(
            f"{count:4} candidates: {', '.join(f'{name} {own[-1]:.2f}' for name, own in times.items())};",
            f"ratio {times['CAUM per candidate'][-1] / times['CAUM'][-1]:.1f},",
            f"largest difference {(per_candidate(news) - forms['CAUM'](news)).abs().max():.0e}",
        )
    if len(sys.argv) > 1:
        figure, (axes,) = panels(1, 6, 3.2)
        for name, own in times.items():
            axes.loglog(CANDIDATES, own, marker="o", label=name)
        axes.set(xlabel="candidates", ylabel="milliseconds an impression")
        axes.legend(frameon=False)
        figure.savefig(sys.argv[1], dpi=110)


if __name__ == "__main__":
    main()
