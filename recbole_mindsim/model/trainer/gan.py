"""Trains the GAN over user vectors."""

import copy
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor
from tqdm import trange

from recbole_mindsim.model.mindsim.gan import UserGenerator, critic_loss, network
from recbole_mindsim.model.trainer.checkpoint import Checkpoint
from recbole_mindsim.model.trainer.stage import diverged

_BATCH = 128
_CRITIC_STEPS = 3
_CHECKPOINT_STEPS = 250
_MIXTURE_USERS = 30_000


def fit_generator(
    generator: UserGenerator,
    users: Tensor,
    steps: int,
    learning_rate: float,
    show_progress: bool = False,
    record: Callable[[float, int], None] | None = None,
    checkpoint_path: Path | None = None,
) -> None:
    """Leave ``generator`` with a moving average of the trained weights, which wander less than the last.

    ``record`` is given the critic's estimate of the distance, and the step.
    """
    has_history = (users != 0).any(dim=1)
    if has_history.sum() < 2:
        return
    generator.empty_share.copy_(1 - has_history.float().mean())
    real = _whiten(generator, users[has_history])
    _fit_mixture(generator, real[torch.randperm(len(real))[:_MIXTURE_USERS]])

    live, critic = copy.deepcopy(generator).requires_grad_(), network(real.size(1), 1).to(real.device)
    live_optimizer, critic_optimizer = (
        torch.optim.Adam(net.parameters(), learning_rate, betas=(0.5, 0.9), fused=True)
        for net in (live, critic)
    )

    def fakes(count: int) -> Tensor:
        # Drawn on the CPU, whose one generator a checkpoint can hold.
        return live.whitened(torch.randn(count, live.noise_size).to(real), torch.rand(count).to(real))

    random = {"state": torch.get_rng_state()}
    optimizers = {"live_optimizer": live_optimizer, "critic_optimizer": critic_optimizer}
    checkpoint = Checkpoint(
        checkpoint_path,
        {"average": generator, "live": live, "critic": critic, "random": random, **optimizers},
    )
    first = (checkpoint.restore() or {}).get("step", 0)
    torch.set_rng_state(random["state"])
    for step in trange(first, steps, desc="GAN", disable=not show_progress, leave=False):
        if step > first and step % _CHECKPOINT_STEPS == 0:
            random["state"] = torch.get_rng_state()
            checkpoint.save(step=step)
        with torch.no_grad():
            batches = fakes(_CRITIC_STEPS * _BATCH).split(_BATCH)
        for fake in batches:
            loss, distance = critic_loss(critic, real[torch.randint(len(real), (_BATCH,))], fake)
            if not loss.isfinite():
                raise diverged("GAN", "gan_learning_rate")
            critic_optimizer.zero_grad()
            loss.backward()
            critic_optimizer.step()
        live_optimizer.zero_grad()
        (-critic(fakes(_BATCH)).mean()).backward(inputs=list(live.parameters()))
        live_optimizer.step()
        decay = min(0.995, (step + 1) / (step + 10))
        for average, weight in zip(generator.parameters(), live.parameters(), strict=True):
            average.data.lerp_(weight.data, 1 - decay)
        if record and step % 50 == 0:
            record(distance.item(), step)
    if not generator(torch.ones(1, live.noise_size).to(real), torch.ones(1, 2).to(real)).isfinite().all():
        raise diverged("GAN", "gan_learning_rate")


def _whiten(generator: UserGenerator, users: Tensor) -> Tensor:
    """Take the generator's coordinates from ``users``, and return the users in them."""
    raw = users.double().clamp(-1 + 1e-6, 1 - 1e-6).atanh()
    centred = raw - raw.mean(dim=0)
    variance, directions = torch.linalg.eigh(centred.T @ centred / len(raw))
    deviation = variance.clamp(min=1e-10).sqrt()  # layer norm leaves one direction with no variance
    generator.mean.copy_(raw.mean(dim=0))
    generator.unwhiten.copy_((directions * deviation).T)
    return (centred @ directions / deviation).float()


def _fit_mixture(generator: UserGenerator, real: Tensor) -> None:
    # A component with fewer users than twice its dimension would all but copy them.
    count = max(1, min(len(generator.centres), len(real) // (2 * real.size(1))))
    mixture = GaussianMixture(count, reg_covar=1e-3, max_iter=50, random_state=int(torch.randint(2**31, ())))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(real.double().cpu().numpy())
    generator.cumulative_shares[: count - 1] = torch.tensor(mixture.weights_.cumsum()[:-1])
    generator.centres[:count] = torch.tensor(mixture.means_)
    generator.spreads[:count] = torch.linalg.cholesky(torch.tensor(mixture.covariances_)).mT
