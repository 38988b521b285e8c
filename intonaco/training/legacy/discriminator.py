"""The trident discriminator of the format-1 building generator: global, local and style branches."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from .losses import compute_masked_mean, normalize_features

BRANCH_WEIGHTS = {"trident": {"global": 0.3, "local": 0.4, "style": 0.3}, "single": {"global": 1.0}}
# Each layer is (input channels, output channels, kernel size, stride).
BRANCH_LAYERS = {
    "global": [(3, 32, 4, 2), (32, 64, 4, 2), (64, 128, 4, 2), (128, 128, 4, 2), (128, 1, 3, 1)],
    "local": [(12, 48, 3, 1), (48, 64, 3, 2), (64, 96, 3, 2), (96, 1, 3, 1)],
    "style": [(512, 64, 1, 1), (64, 64, 1, 1), (64, 1, 1, 1)],
}
BranchInput = tuple[str, Tensor, Tensor]  # Branch name, input, mask.


def create_branch(name: str) -> nn.Sequential:
    """There is no batch normalization, since the gradient penalty is for each sample."""
    layers: list[nn.Module] = []
    for in_channels, out_channels, kernel_size, stride in BRANCH_LAYERS[name]:
        conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2)
        nn.init.orthogonal_(conv.weight)
        layers += [spectral_norm(conv), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers[:-1])


class TridentDiscriminator(nn.Module):
    def __init__(self, variant: str) -> None:
        super().__init__()
        self.weights = BRANCH_WEIGHTS[variant]
        self.branches = nn.ModuleDict({name: create_branch(name) for name in self.weights})

    def create_inputs(self, crops: list[tuple[Tensor, Tensor]], features: Tensor) -> list[BranchInput]:
        """`crops` are (image, mask), the whole image first. `features` are those of VGG's conv4_2."""
        flat = normalize_features(features).flatten(2)
        gram = 64 * (flat @ flat.mT).float()[..., None] / flat.shape[2]  # Each row is classified as one pixel.
        inputs = [
            ("global", *crops[0]),
            *(("local", F.pixel_unshuffle(image, 2), mask) for image, mask in crops[1:]),
            ("style", gram, torch.ones_like(gram[:, :1, :1])),
        ]
        return [entry for entry in inputs if entry[0] in self.weights]

    def forward(self, inputs: list[BranchInput], label: int) -> Tensor:
        """Return the logistic loss inside the masks. `label` is 1 for real and -1 for fake."""
        names = [name for name, _, _ in inputs]
        losses = (
            self.weights[name]
            / names.count(name)
            * compute_masked_mean(F.softplus(-4 * label * self.branches[name](x)), mask)
            for name, x, mask in inputs
        )
        return torch.stack(list(losses)).sum()

    def compute_gradient_penalty(self, real: list[BranchInput], fake: list[BranchInput]) -> Tensor:
        """Penalize gradient norms other than 1 between real and fake inputs (Gulrajani et al. 2017)."""
        penalties = []
        for (name, first, _), (_, second, _) in zip(real, fake, strict=True):
            mixture = first.lerp(second, torch.rand_like(first[:, :1, :1, :1])).requires_grad_()
            score = 4 * self.branches[name](mixture).float().mean((1, 2, 3)).sum()
            (gradient,) = torch.autograd.grad(score, mixture, create_graph=True)
            penalties.append(self.weights[name] * (gradient.flatten(1).norm(dim=1) - 1).square().mean())
        return torch.stack(penalties).sum()
