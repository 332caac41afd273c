"""The networks of the Wasserstein GAN that generates user vectors (section 3.2.2 and appendix C.3 of the paper)."""

import itertools

import torch
from torch import Tensor, nn

GRADIENT_PENALTY_WEIGHT = 0.1
"""At the usual weight of 10, the critic is too flat to tell nearby modes apart."""
_HIDDEN_SIZES = (128, 256, 128)
_MIN_NOISE_SIZE = 100


def build_mlp(input_size: int, output_size: int) -> nn.Sequential:
    """Return the network of the generator or the critic: four linear layers, with layer norm and leaky ReLU between."""
    layers: list[nn.Module] = []
    for in_features, out_features in itertools.pairwise([input_size, *_HIDDEN_SIZES]):
        layers += [nn.Linear(in_features, out_features), nn.LayerNorm(out_features), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Linear(_HIDDEN_SIZES[-1], output_size))


class UserGenerator(nn.Module):
    """Turns noise into user vectors.

    The noise is first shaped by a Gaussian mixture that is fitted to the real users. The network adds a correction
    that starts at zero, so the GAN learns only what the mixture misses. Both work on user vectors before their tanh,
    in whitened coordinates, where the real users have a mean of zero and the identity as their covariance.

    All users with an empty history have the zero vector. No smooth generator can put a share of its mass on one
    point, so a separate random draw decides whether a generated user is one of them.
    """

    mean: Tensor  # [size], of the real users before the tanh
    unwhiten: Tensor  # [size, size], the map from whitened coordinates back to those before the tanh
    empty_share: Tensor  # the share of users with an empty history
    cumulative_shares: Tensor  # [components], the running sum of the mixture's weights
    centres: Tensor  # [components, size], the components' means
    spreads: Tensor  # [components, size, size], the transposed Cholesky factors of their covariances

    def __init__(self, size: int, components: int) -> None:
        super().__init__()
        self.size = size
        self.noise_size = max(_MIN_NOISE_SIZE, size)
        self.network = build_mlp(self.noise_size, size)
        for weight in self.network[-1].parameters():
            nn.init.zeros_(weight)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("unwhiten", torch.zeros(size, size))
        self.register_buffer("empty_share", torch.ones(()))
        self.register_buffer("cumulative_shares", torch.ones(components))
        self.register_buffer("centres", torch.zeros(components, size))
        self.register_buffer("spreads", torch.zeros(components, size, size))

    def whitened(self, noise: Tensor, uniform: Tensor) -> Tensor:
        """Generate users [users, size] in whitened coordinates, where the critic compares them with real ones.

        ``noise`` [users, noise_size] is standard normal. ``uniform`` [users] in [0, 1) picks the mixture's component.
        """
        component = torch.searchsorted(self.cumulative_shares[:-1], uniform.contiguous(), right=True)
        samples_by_component = noise[:, : self.size] @ self.spreads + self.centres[:, None]
        samples = samples_by_component[component, torch.arange(len(noise))]
        remaining_noise = noise[:, self.size :]
        return samples + self.network(torch.cat([samples, remaining_noise], dim=1))

    @torch.no_grad()
    def forward(self, noise: Tensor, uniform: Tensor) -> Tensor:
        """Generate user vectors [users, size] from standard normal ``noise`` [users, noise_size].

        ``uniform`` [users, 2] is in [0, 1). Its first column picks the mixture's component, and its second decides
        whether the user has a history.
        """
        component_draws, history_draws = uniform.unbind(dim=1)
        users = torch.tanh(self.whitened(noise, component_draws) @ self.unwhiten + self.mean)
        has_history = history_draws >= self.empty_share
        return users * has_history[:, None]


def critic_loss(critic: nn.Module, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
    """Return the critic's loss and its estimate of the Wasserstein distance, for two batches [users, size].

    The loss is equation 6 with the gradient penalty of WGAN-GP.
    """
    interpolated = torch.lerp(real, fake, torch.rand(len(real), 1).to(real)).requires_grad_()
    (gradients,) = torch.autograd.grad(critic(interpolated).sum(), interpolated, create_graph=True)
    real_score, fake_score = critic(torch.cat([real, fake])).view(2, -1).mean(dim=1)
    distance = real_score - fake_score
    gradient_penalty = ((gradients.norm(dim=1) - 1) ** 2).mean()
    return GRADIENT_PENALTY_WEIGHT * gradient_penalty - distance, distance.detach()
