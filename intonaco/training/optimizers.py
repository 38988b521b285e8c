"""Muon for a network's hidden matrices, and AdamW for its other parameters."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .config import TrainingConfig

MOMENTUM = 0.95
ADAM_LEARNING_RATE_FACTOR = 0.6
# Input and output layers are not hidden matrices.
OUTER_LAYER_NAMES = (
    ".conv_",
    "embed",
    "time_emb",
    "offset_bias",
    "content_encoder.0.0",
    "refine",
    "structure_output",
    "stylise",
)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1 by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    matrix = (matrix / (matrix.norm() + 1e-12)).to(torch.bfloat16 if matrix.is_cuda else torch.float32)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix.float()


class Muon(torch.optim.Optimizer):
    """The versions in torch and timm always use bfloat16, which is far slower on a CPU that emulates it."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        super().__init__([{"params": list(parameters)}], {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is not None:
                velocity = self.state[parameter].setdefault("velocity", torch.zeros_like(parameter))
                velocity.lerp_(parameter.grad, 1 - MOMENTUM)
                update = orthogonalize_matrix(parameter.grad.lerp(velocity, MOMENTUM).flatten(1))
                scale = 0.2 * max(update.shape) ** 0.5  # The update then has the magnitude of Adam's.
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update.reshape(parameter.shape), alpha=group["lr"] * scale)


def create_optimizers(network: nn.Module, config: TrainingConfig) -> list[torch.optim.Optimizer]:
    if config.optimiser == "adam":
        return [
            torch.optim.Adam(
                network.parameters(), config.learning_rate, config.adam_betas, weight_decay=config.weight_decay
            )
        ]
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in network.named_parameters():
        is_outer = any(layer_name in f".{name}" for layer_name in OUTER_LAYER_NAMES)
        (others if is_outer or min(len(parameter), parameter[0].numel()) < 16 else matrices).append(parameter)
    return [
        Muon(matrices, config.learning_rate, config.weight_decay),
        torch.optim.AdamW(others, ADAM_LEARNING_RATE_FACTOR * config.learning_rate, config.adam_betas, weight_decay=0),
    ]
