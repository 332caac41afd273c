import itertools

import pytest
import torch

from recbole_mindsim.model.caum import CandidateAwareMatcher
from recbole_mindsim.model.lookup import find_model

SWITCHES = ("candidate_self_attention", "candidate_cnn", "candidate_pooling")


def matcher_and_inputs(**given):
    torch.manual_seed(0)
    matcher = CandidateAwareMatcher(find_model("CAUM").settings({"embedding_size": 12, "n_heads": 3} | given))
    for weight in matcher.parameters():
        weight.data.normal_(std=0.25)
    present = torch.arange(7) < torch.tensor([[7], [0], [1], [4]])
    return matcher, (torch.randn(4, 7, 12), present, torch.randn(4, 5, 12))


@pytest.mark.parametrize("switches", list(itertools.product([True, False], repeat=3)))
def test_the_factored_form_equals_the_equations_per_candidate(switches):
    matcher, inputs = matcher_and_inputs(**dict(zip(SWITCHES, switches, strict=True)))
    fast = matcher(*inputs)
    plain = matcher.per_candidate(*inputs)
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=0)
    gradients = [
        torch.autograd.grad(scores.square().sum(), list(matcher.parameters())) for scores in (fast, plain)
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("kept", [None, *SWITCHES])
def test_scores_are_linear_in_the_candidate_only_when_no_module_sees_it(kept):
    matcher, (clicks, present, news) = matcher_and_inputs(**{name: name == kept for name in SWITCHES})
    doubled = matcher(clicks, present, 2 * news)
    scores = matcher(clicks, present, news)
    assert torch.allclose(doubled, 2 * scores, atol=1e-5) == (kept is None)


def test_huge_attention_logits_stay_finite():
    matcher, (clicks, present, news) = matcher_and_inputs()
    assert torch.isfinite(matcher(100 * clicks, present, 100 * news)).all()
