"""The Wasserstein GAN over user vectors (section 3.2.2 and appendix C.3)."""

import itertools

import torch
from torch import Tensor, nn

PENALTY = 0.1
"""The weight of the gradient penalty. At the usual 10 the critic is too flat to tell near modes apart."""


def network(inputs: int, outputs: int) -> nn.Sequential:
    """Four linear layers, with layer norm and leaky ReLU between them."""
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise([inputs, 128, 256, 128]):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Linear(128, outputs))


class UserGenerator(nn.Module):
    """Noise to user vectors.

    The noise is first shaped by a Gaussian mixture fitted to the real users, and the network adds a
    correction that starts at zero, so the GAN learns only what the mixture misses. Both work before the
    tanh, in whitened coordinates. Users with an empty history all have the zero vector, a point to which
    no smooth generator could give a share of its mass, so that share is kept beside them.
    """

    mean: Tensor
    unwhiten: Tensor
    empty_share: Tensor
    cumulative_shares: Tensor
    centres: Tensor
    spreads: Tensor

    def __init__(self, size: int, components: int) -> None:
        super().__init__()
        self.size, self.noise_size = size, max(100, size)
        self.network = network(self.noise_size, size)
        for weight in self.network[-1].parameters():
            nn.init.zeros_(weight)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("unwhiten", torch.zeros(size, size))
        self.register_buffer("empty_share", torch.ones(()))
        self.register_buffer("cumulative_shares", torch.ones(components))
        self.register_buffer("centres", torch.zeros(components, size))
        self.register_buffer("spreads", torch.zeros(components, size, size))

    def whitened(self, noise: Tensor, uniform: Tensor) -> Tensor:
        component = torch.searchsorted(self.cumulative_shares[:-1], uniform.contiguous(), right=True)
        every = noise[:, : self.size] @ self.spreads + self.centres[:, None]
        start = every[component, torch.arange(len(noise))]
        return start + self.network(torch.cat([start, noise[:, self.size :]], dim=1))

    @torch.no_grad()
    def forward(self, noise: Tensor, uniform: Tensor) -> Tensor:
        """Users from standard normal ``noise`` [users, noise_size] and ``uniform`` [users, 2] in [0, 1)."""
        users = torch.tanh(self.whitened(noise, uniform[:, 0]) @ self.unwhiten + self.mean)
        return users * (uniform[:, 1:] >= self.empty_share)


def critic_loss(critic: nn.Module, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 6 with the gradient penalty, and the estimate of the Wasserstein distance."""
    between = torch.lerp(real, fake, torch.rand(len(real), 1).to(real)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    real_score, fake_score = critic(torch.cat([real, fake])).view(2, -1).mean(dim=1)
    distance = real_score - fake_score
    return PENALTY * ((slope.norm(dim=1) - 1) ** 2).mean() - distance, distance.detach()
