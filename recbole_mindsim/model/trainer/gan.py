"""Trains the GAN that generates user vectors. Its networks are in ``mindsim/gan.py``.

A generator draws from a Gaussian mixture, and adds a network's correction. It works in *whitened* coordinates, where
the real users, before their tanh, have a mean of zero and the identity as their covariance. Its ``unwhiten`` and
``mean`` map those coordinates back. Its ``centres``, ``spreads`` and ``cumulative_shares`` are the mixture's means,
transposed Cholesky factors and summed weights. ``empty_share`` is the share of users without a history, whose vector is
zero.
"""

import copy
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn
from tqdm import trange

from recbole_mindsim.model.mindsim.gan import UserGenerator, build_mlp, critic_loss
from recbole_mindsim.model.trainer.checkpoint import Checkpoint, Part
from recbole_mindsim.model.trainer.stage import divergence_error

_BATCH_SIZE = 128
_CRITIC_STEPS = 3
"""The critic is updated this many times for each update of the generator."""
_CHECKPOINT_STEPS = 250
_RECORD_STEPS = 50
_AVERAGE_DECAY = 0.995
"""The share of the generator's moving average that a step keeps, once the first steps are past."""
_MIXTURE_USERS = 30_000
"""The Gaussian mixture is fitted on a random sample of at most this many users."""
_TANH_MARGIN = 1e-6
"""User vectors are kept this far from -1 and 1, where the inverse of the tanh is infinite."""


def fit_generator(
    generator: UserGenerator,
    users: Tensor,
    steps: int,
    learning_rate: float,
    show_progress: bool = False,
    record: Callable[[float, int], None] | None = None,
    checkpoint_path: Path | None = None,
) -> None:
    """Fit ``generator`` in place to the real user vectors ``users`` [users, size].

    The generator is left with a moving average of the trained weights, which varies less than the last weights do.
    With fewer than two users who have a history, it is left unchanged. ``record`` is called now and then with the
    critic's estimate of the Wasserstein distance, and the step. Training resumes from ``checkpoint_path``, if that
    file exists.
    """
    has_history = (users != 0).any(dim=1)
    if has_history.sum() < 2:
        return
    generator.empty_share.copy_(1 - has_history.float().mean())
    real = _fit_whitening(generator, users[has_history])
    _fit_mixture(generator, real[torch.randperm(len(real))[:_MIXTURE_USERS]])

    gan = _AdversarialTraining(generator, real, learning_rate)
    rng_state = {"state": torch.get_rng_state()}
    # In a checkpoint, "live" is the generator that is being trained, and "average" is its moving average.
    parts: dict[str, Part] = {
        "average": generator,
        "live": gan.generator,
        "critic": gan.critic,
        "random": rng_state,
        "live_optimizer": gan.generator_optimizer,
        "critic_optimizer": gan.critic_optimizer,
    }
    checkpoint = Checkpoint(checkpoint_path, parts)
    progress = checkpoint.restore() or {}
    first_step = progress.get("step", 0)
    torch.set_rng_state(rng_state["state"])
    for step in trange(first_step, steps, desc="GAN", disable=not show_progress, leave=False):
        if step > first_step and step % _CHECKPOINT_STEPS == 0:
            rng_state["state"] = torch.get_rng_state()
            checkpoint.save(step=step)
        distance = gan.train_critic()
        gan.train_generator()
        _update_moving_average(generator, gan.generator, step)
        if record and step % _RECORD_STEPS == 0:
            record(distance.item(), step)

    # No loss has been computed since the last update, so one generated user shows whether that update diverged.
    trial_user = generator(torch.ones(1, generator.noise_size).to(real), torch.ones(1, 2).to(real))
    if not trial_user.isfinite().all():
        raise divergence_error("GAN", "gan_learning_rate")


class _AdversarialTraining:
    """A trainable copy of a generator, its critic, and their updates on the whitened users ``real`` [users, size]."""

    def __init__(self, generator: UserGenerator, real: Tensor, learning_rate: float) -> None:
        self.real = real
        self.generator = copy.deepcopy(generator).requires_grad_()
        self.critic = build_mlp(real.size(1), output_size=1).to(real.device)
        self.generator_optimizer = _adam(self.generator, learning_rate)
        self.critic_optimizer = _adam(self.critic, learning_rate)

    def train_critic(self) -> Tensor:
        """Update the critic ``_CRITIC_STEPS`` times, and return its last estimate of the Wasserstein distance."""
        with torch.no_grad():
            fake_batches = self._generate(_CRITIC_STEPS * _BATCH_SIZE).split(_BATCH_SIZE)
        for fake_batch in fake_batches:
            real_batch = self.real[torch.randint(len(self.real), (_BATCH_SIZE,))]
            loss, distance = critic_loss(self.critic, real_batch, fake_batch)
            if not loss.isfinite():
                raise divergence_error("GAN", "gan_learning_rate")
            self.critic_optimizer.zero_grad()
            loss.backward()
            self.critic_optimizer.step()
        return distance

    def train_generator(self) -> None:
        """Update the generator once, towards users that the critic scores higher."""
        self.generator_optimizer.zero_grad()
        loss = -self.critic(self._generate(_BATCH_SIZE)).mean()
        loss.backward(inputs=list(self.generator.parameters()))
        self.generator_optimizer.step()

    def _generate(self, count: int) -> Tensor:
        """Return ``count`` generated users in whitened coordinates, [count, size]."""
        # The draws are made on the CPU, because a checkpoint holds the state of that random number generator only.
        noise = torch.randn(count, self.generator.noise_size).to(self.real)
        uniform = torch.rand(count).to(self.real)
        # ``uniform`` picks each user's component of the mixture.
        return self.generator.whitened(noise, uniform)


def _adam(network: nn.Module, learning_rate: float) -> torch.optim.Adam:
    """Return Adam for ``network``, with the low momentum that is usual for WGAN-GP."""
    return torch.optim.Adam(network.parameters(), learning_rate, betas=(0.5, 0.9), fused=True)


def _update_moving_average(average: nn.Module, trained: nn.Module, step: int) -> None:
    """Move the weights of ``average`` towards those of ``trained``, faster at first so that it forgets its start."""
    decay = min(_AVERAGE_DECAY, (step + 1) / (step + 10))
    for average_weight, trained_weight in zip(average.parameters(), trained.parameters(), strict=True):
        average_weight.data.lerp_(trained_weight.data, 1 - decay)


def _fit_whitening(generator: UserGenerator, users: Tensor) -> Tensor:
    """Fit the generator's whitened coordinates to ``users`` [users, size], and return the users in them."""
    before_tanh = users.double().clamp(-1 + _TANH_MARGIN, 1 - _TANH_MARGIN).atanh()
    mean = before_tanh.mean(dim=0)
    centred = before_tanh - mean
    covariance = centred.T @ centred / len(users)
    variances, directions = torch.linalg.eigh(covariance)
    deviations = variances.clamp(min=1e-10).sqrt()  # layer norm leaves one direction with no variance
    generator.mean.copy_(mean)
    generator.unwhiten.copy_((directions * deviations).T)
    return (centred @ directions / deviations).float()


def _fit_mixture(generator: UserGenerator, real: Tensor) -> None:
    """Fit the generator's Gaussian mixture to the whitened users ``real`` [users, size]."""
    user_count, size = real.shape
    # Each component needs at least 2 * size users. With fewer, its samples would be near copies of those users.
    supported_components = user_count // (2 * size)
    components = max(1, min(len(generator.centres), supported_components))
    seed = int(torch.randint(2**31, ()))
    mixture = GaussianMixture(components, reg_covar=1e-3, max_iter=50, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(real.double().cpu().numpy())
    # The later cumulative shares stay at 1, so the generator's spare components are never picked.
    generator.cumulative_shares[: components - 1] = torch.tensor(mixture.weights_.cumsum()[:-1])
    generator.centres[:components] = torch.tensor(mixture.means_)
    generator.spreads[:components] = torch.linalg.cholesky(torch.tensor(mixture.covariances_)).mT
