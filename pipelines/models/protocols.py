"""Capabilities of components. They are structural, since diffusers loads each exported class from its own module."""

from typing import Protocol, runtime_checkable

import torch
from torch import Tensor


@runtime_checkable
class PriorNetwork(Protocol):
    """A network of this package that can act as the unconditional diffusion prior."""

    size_multiple: int

    def denoise_unconditional(self, noisy: Tensor, timestep: int, alpha_cumprod: float) -> Tensor: ...


@runtime_checkable
class UnifiedNetwork(PriorNetwork, Protocol):
    """The network of format 2, which is also the conditional denoiser and the generator."""

    def create_autocast(self, input_tensor: Tensor) -> torch.autocast: ...
