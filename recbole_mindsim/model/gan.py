"""The Wasserstein GAN over user vectors (section 3.2.2 and appendix C.3)."""

import itertools

import torch
from torch import Tensor, nn


def network(inputs: int, outputs: int) -> nn.Sequential:
    """Four linear layers, with layer norm and leaky ReLU between them."""
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise([inputs, 128, 256, 128]):
        layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Linear(128, outputs))


class UserGenerator(nn.Module):
    """Noise to user vectors.

    The network works before the tanh and in whitened coordinates, where the critic sees every direction
    alike. Its output is added to the noise, so it starts as the fitted Gaussian and learns only what that
    misses. Users with an empty history all have the zero vector, a point that no smooth generator could
    give a share of its mass, so that share is kept beside the network.
    """

    mean: Tensor
    unwhiten: Tensor
    empty_share: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.noise_size = max(100, size)
        self.network = network(self.noise_size, size)
        for weight in self.network[-1].parameters():
            nn.init.zeros_(weight)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("unwhiten", torch.eye(size))
        self.register_buffer("empty_share", torch.zeros(()))

    def fit_coordinates(self, users: Tensor) -> Tensor:
        """Take the coordinates from real ``users``, and return in them those with a history."""
        is_empty = (users == 0).all(dim=1)
        self.empty_share.copy_(is_empty.float().mean())
        raw = users[~is_empty].double().clamp(-1 + 1e-6, 1 - 1e-6).atanh()
        if not len(raw):
            return users[:0]
        centred = raw - raw.mean(dim=0)
        variance, directions = torch.linalg.eigh(centred.T @ centred / len(raw))
        deviation = variance.clamp(min=1e-10).sqrt()
        self.mean.copy_(raw.mean(dim=0))
        self.unwhiten.copy_((directions * deviation).T)
        return (centred @ directions / deviation).float()

    def whitened(self, noise: Tensor) -> Tensor:
        return noise[..., : len(self.mean)] + self.network(noise)

    @torch.no_grad()
    def forward(self, noise: Tensor, uniform: Tensor) -> Tensor:
        """Users from standard normal ``noise`` [users, noise_size] and ``uniform`` [users] in [0, 1)."""
        users = torch.tanh(self.whitened(noise) @ self.unwhiten + self.mean)
        return users * (uniform >= self.empty_share)[:, None]


def critic_loss(
    critic: nn.Module, real: Tensor, fake: Tensor, penalty: float = 10.0
) -> tuple[Tensor, Tensor]:
    """Equation 6 with the gradient penalty, and the estimate of the Wasserstein distance."""
    between = torch.lerp(real, fake, torch.rand_like(real[:, :1])).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    real_score, fake_score = critic(torch.cat([real, fake])).view(2, -1).mean(dim=1)
    distance = real_score - fake_score
    return penalty * ((slope.norm(dim=1) - 1) ** 2).mean() - distance, distance.detach()
