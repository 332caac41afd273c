"""Trains the GAN over user vectors."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor
from tqdm import trange

from recbole_mindsim.model.gan import UserGenerator, critic_loss, network

_BATCH = 128
_CRITIC_STEPS = 3


def fit_generator(
    generator: UserGenerator,
    users: Tensor,
    steps: int,
    learning_rate: float,
    show_progress: bool = False,
    record: Callable[[float, int], None] | None = None,
) -> None:
    """Leave ``generator`` with a moving average of the trained weights, which wander less than the last.

    ``record`` is given the critic's estimate of the distance, and the step.
    """
    real = generator.fit_coordinates(users)
    if not len(real):
        return
    live = copy.deepcopy(generator).requires_grad_()
    critic = network(real.size(1), 1).to(real.device)
    live_optimizer, critic_optimizer = (
        torch.optim.Adam(net.parameters(), learning_rate, betas=(0.5, 0.9), fused=True)
        for net in (live, critic)
    )
    for step in trange(steps, desc="GAN", disable=not show_progress, leave=False):
        with torch.no_grad():
            fakes = live.whitened(torch.randn(_CRITIC_STEPS, _BATCH, live.noise_size, device=real.device))
        for fake in fakes:
            loss, distance = critic_loss(critic, real[torch.randint(len(real), (_BATCH,))], fake)
            critic_optimizer.zero_grad()
            loss.backward()
            critic_optimizer.step()
        live_optimizer.zero_grad()
        loss = -critic(live.whitened(torch.randn(_BATCH, live.noise_size, device=real.device))).mean()
        loss.backward(inputs=list(live.parameters()))
        live_optimizer.step()
        decay = min(0.995, (step + 1) / (step + 10))
        for average, weight in zip(generator.parameters(), live.parameters(), strict=True):
            average.data.lerp_(weight.data, 1 - decay)
        if record and step % 50 == 0:
            record(distance.item(), step)
