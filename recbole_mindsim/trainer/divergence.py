"""Training that has left the finite numbers."""

from torch import nn

from recbole_mindsim.errors import InputError


def diverged(stage: str, rate_setting: str) -> InputError:
    return InputError(
        f"The {stage} stage diverged: its loss or weights are not finite. Try a lower --{rate_setting}."
    )


def require_finite(network: nn.Module, stage: str, rate_setting: str) -> None:
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise diverged(stage, rate_setting)
