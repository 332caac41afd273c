"""From NumPy, where the simulator keeps its books, to torch, where the networks run."""

import numpy as np
import torch
from torch import Tensor


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Float32 or int64, without a copy where the array is that already."""
    kind = np.float32 if array.dtype.kind == "f" else np.int64
    return torch.from_numpy(np.ascontiguousarray(array, kind)).to(device)
