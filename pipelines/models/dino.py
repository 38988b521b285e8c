"""DINOv2 (Oquab et al. 2024) as a frozen feature extractor."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import register_to_config
from torch import Tensor

from ..image_ops import resize_image
from .backbone import PretrainedBackbone
from .transformer import TransformerWeights


class Dino:
    def __init__(self, weights: TransformerWeights) -> None:
        self.patch_size, self.dtype = weights.config["patch_size"], weights.dtype
        self.patch_embedding = weights.create_linear("embeddings.patch_embeddings.projection")
        positions, grid_size = (
            weights["embeddings.position_embeddings"],
            weights.config["image_size"] // self.patch_size,
        )
        self.class_token = weights["embeddings.cls_token"] + positions[:, :1]
        self.position_embeddings = positions[:, 1:].mT.unflatten(2, (grid_size, grid_size))
        self.layers = []
        for block in (f"encoder.layer.{index}" for index in range(weights.config["num_hidden_layers"])):
            attention = weights.create_attention(block, "norm1", weights.config["num_attention_heads"])
            self.layers.append((attention, weights[f"{block}.layer_scale1.lambda1"]))
            mlp = weights.create_mlp(block, "norm2", "mlp.fc1", "mlp.fc2")
            self.layers.append((mlp, weights[f"{block}.layer_scale2.lambda1"]))

    def __call__(self, image: Tensor, depths: Sequence[int]) -> list[Tensor]:
        """Return the patch tokens, shape (N, rows, columns, C), after each of `depths` blocks."""
        grid = (image.shape[2] // self.patch_size, image.shape[3] // self.patch_size)
        tokens = self.patch_embedding(F.pixel_unshuffle(image, self.patch_size).flatten(2).mT.to(self.dtype))
        tokens = tokens + F.interpolate(self.position_embeddings, grid, mode="bicubic").flatten(2).mT
        tokens, outputs = torch.cat([self.class_token.expand(len(tokens), 1, -1), tokens], 1), []
        for layer_count, (layer, scale) in enumerate(self.layers[: 2 * max(depths)], 1):
            tokens = torch.addcmul(tokens, layer(tokens), scale)
            if layer_count / 2 in depths:
                outputs.append(tokens[:, 1:].unflatten(1, grid))
        return outputs


class DinoFeatureExtractor(PretrainedBackbone):
    """The component `features`."""

    architecture, copy_directory_name = Dino, "dino"
    download_hint = "Detection needs it; a mask of your own does not."
    credit_template = (
        "Detection uses the features of `{source}` (DINOv2, Oquab et al. 2024), whose weights are unchanged. "
        "The Hub card of `facebook/dinov2-small` gives Apache-2.0."
    )

    @register_to_config
    def __init__(
        self,
        source: str = "facebook/dinov2-small",
        source_revision: str | None = "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        depths: Sequence[int] = (4, 8, 12),
    ) -> None:
        super().__init__()

    @torch.no_grad()
    def forward(self, image: Tensor, grid_size: Sequence[int]) -> Tensor:
        """Return normalized NCHW features with `grid_size` rows and columns."""
        dino = self.load_network()
        image = resize_image(image, [dino.patch_size * length for length in grid_size]).to(self.device)
        with torch.autocast(image.device.type, enabled=False):
            outputs = dino(self.normalize_image(image), self.config.depths)
        return torch.cat([F.layer_norm(tokens, tokens.shape[-1:]) for tokens in outputs], 3).permute(0, 3, 1, 2).float()
