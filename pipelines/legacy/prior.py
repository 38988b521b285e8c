"""The initial estimate: a pretrained masked autoencoder (He et al. 2022), and the adapter that steers it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import Tensor, nn

from ..errors import IntonacoError
from ..image_ops import Box, blur_image, dilate_mask, interpolate_masked, resize_image, to_channels_last
from ..models.backbone import PretrainedBackbone
from ..models.transformer import Layer, TransformerWeights

PRIOR_VARIANT_COUNT = 162  # Each variant has its own flip and selection of visible patches.
MAX_MASKED_FRACTION = 0.2  # Of a visible patch, without an adapter.
ENSEMBLE_PATCH_FACTOR = 1.5  # More patches are visible when variants are averaged.
ADAPTER_PATCH_SIZE, ADAPTER_HINT_WIDTH = 16, 128
TokenHook = Callable[[int, Tensor], Tensor]


class MaskedAutoencoder:
    def __init__(self, weights: TransformerWeights) -> None:
        config = weights.config
        self.image_size, self.patch_size, self.dtype = config["image_size"], config["patch_size"], weights.dtype
        self.widths = [config["hidden_size"], config["decoder_hidden_size"]]

        def create_layers(name: str, prefix: str) -> list[Layer]:
            return [
                layer
                for block in (f"{name}.{index}" for index in range(config[f"{prefix}num_hidden_layers"]))
                for layer in (
                    weights.create_attention(block, "layernorm_before", config[f"{prefix}num_attention_heads"]),
                    weights.create_mlp(block, "layernorm_after", "intermediate.dense", "output.dense"),
                )
            ]

        self.patch_embedding = weights.create_linear("vit.embeddings.patch_embeddings.projection")
        self.encoder_positions = weights["vit.embeddings.position_embeddings"][0]
        self.class_token = weights["vit.embeddings.cls_token"] + self.encoder_positions[0]
        self.encoder, self.encoder_norm = create_layers("vit.encoder.layer", ""), weights.create_norm("vit.layernorm")
        self.decoder_embedding = weights.create_linear("decoder.decoder_embed")
        self.mask_token, self.decoder_positions = weights["decoder.mask_token"], weights["decoder.decoder_pos_embed"][0]
        self.decoder = create_layers("decoder.decoder_layers", "decoder_")
        self.decoder_norm = weights.create_norm("decoder.decoder_norm")
        self.head = weights.create_linear("decoder.decoder_pred")

    def __call__(self, image: Tensor, visible: Tensor, requested: Tensor, hook: TokenHook) -> Tensor:
        """Predict the `requested` patch indices from the `visible` ones. `hook` runs before each layer."""
        count, grid, size = len(image), self.image_size // self.patch_size, self.patch_size
        rows = torch.arange(count, device=image.device)[:, None]
        patches = (
            image.reshape(count, 3, grid, size, grid, size).permute(0, 2, 4, 3, 5, 1).reshape(count, grid**2, -1, 3)
        )
        tokens = self.patch_embedding(patches[rows, visible].mT.flatten(2).to(self.dtype))
        tokens = torch.cat([self.class_token.expand(count, 1, -1), tokens + self.encoder_positions[visible + 1]], 1)
        for depth, layer in enumerate(self.encoder):
            tokens = hook(depth, tokens)
            tokens = tokens + layer(tokens)
        tokens = self.decoder_embedding(self.encoder_norm(tokens))
        tokens = torch.cat([tokens, self.mask_token.expand(*requested.shape, -1)], 1)
        tokens = tokens + self.decoder_positions[F.pad(torch.cat([visible, requested], 1) + 1, (1, 0))]
        for depth, layer in enumerate(self.decoder, len(self.encoder)):
            tokens = hook(depth, tokens)
            tokens = tokens + layer(tokens)
        pixels = self.head(self.decoder_norm(tokens[:, 1 + visible.shape[1] :]))
        patches = patches.index_put((rows, requested), pixels.float().unflatten(2, (-1, 3)))
        return patches.view(count, grid, grid, size, size, 3).permute(0, 5, 1, 3, 2, 4).reshape(image.shape)


class AdapterLayer(nn.Module):
    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.narrow, self.hint = nn.Linear(width, rank), nn.Linear(ADAPTER_HINT_WIDTH, rank, bias=False)
        self.output = nn.Linear(rank, width)

    def forward(self, tokens: Tensor, hints: Tensor) -> Tensor:
        normalized = F.layer_norm(tokens, tokens.shape[-1:]).to(hints.dtype)
        return tokens.add(self.output(F.gelu(self.narrow(normalized) + self.hint(hints))).to(tokens.dtype), alpha=0.3)


class LayoutAdapter(ModelMixin, ConfigMixin):
    """Conditions the autoencoder on the sketch and on partly masked patches. Sequences are (encoder, decoder)."""

    config: Any

    @register_to_config
    def __init__(
        self,
        widths: Sequence[int] = (768, 512),
        depths: Sequence[int] = (24, 16),
        rank: int = 48,
        lost_patch_share: float = 0.6,
    ) -> None:
        super().__init__()
        self.conv_in = nn.Conv2d(6, 24, 4, 4)
        self.summary = nn.Sequential(
            nn.GELU(), nn.Conv2d(24, 48, 4, 2, 1), nn.GELU(), nn.Conv2d(48, ADAPTER_HINT_WIDTH, 2, 2)
        )
        ranges = zip(widths, (range(depths[0] // 3, depths[0], 2), range(depths[0], sum(depths))), strict=True)
        self.layers = nn.ModuleDict({str(depth): AdapterLayer(width, rank) for width, span in ranges for depth in span})

    def create_hook(self, image: Tensor, guides: Tensor, indices: Tensor, autoencoder: MaskedAutoencoder) -> TokenHook:
        """`guides` holds the mask and the sketch, and `indices` the patch of each token."""
        if list(self.config.widths) != autoencoder.widths:
            raise IntonacoError("The adapter was trained for another autoencoder; load the model with adapter=None.")
        size = (ADAPTER_PATCH_SIZE * autoencoder.image_size // autoencoder.patch_size,) * 2
        colors, (mask, sketch) = resize_image(image, size), resize_image(guides, size).split(1, 1)
        gray = colors.mean(1, keepdim=True)
        inputs = torch.cat([colors / 2, 3 * (gray - blur_image(gray, 4)), 2 * mask - 1, 4 * sketch], 1)
        hints = self.summary(self.conv_in(to_channels_last(inputs).to(self.conv_in.weight.dtype))).flatten(2).mT
        hints = F.layer_norm(hints, [ADAPTER_HINT_WIDTH]).take_along_dim(indices[..., None], 1)
        hints = F.pad(hints, (0, 0, 1, 0))  # The class token has no hint.

        def adapt_tokens(depth: int, tokens: Tensor) -> Tensor:
            return self.layers[str(depth)](tokens, hints[:, : tokens.shape[1]]) if str(depth) in self.layers else tokens

        return adapt_tokens


class LayoutPrior(PretrainedBackbone):
    architecture, copy_directory_name = MaskedAutoencoder, "autoencoder"
    download_hint = "The preset 'fast' works without it."
    credit_template = (
        "The first step of a fill uses `{source}`, a masked autoencoder (He et al. 2022) whose weights are unchanged. "
        "The Hub card of `facebook/vit-mae-base` gives Apache-2.0, it was trained on ImageNet, and its authors' code "
        "repository is under CC BY-NC 4.0."
    )

    @register_to_config
    def __init__(
        self,
        source: str = "facebook/vit-mae-base",
        source_revision: str | None = "25b184bea5538bf5c4c852c79d221195fdd2778d",
        shown_patches: int = 72,
    ) -> None:
        super().__init__()

    def forward(
        self,
        image: Tensor,
        mask: Tensor,
        sketch: Tensor | None = None,
        *,
        view: int = 0,
        shift: float | None = None,
        adapter: LayoutAdapter | None = None,
    ) -> Tensor:
        """Return the initial estimate for the variant `view`. `shift`, in [0, 1), moves the patch grid."""
        guides = torch.cat([mask, 0 * mask if sketch is None or adapter is None else sketch * mask], 1)
        estimate = interpolate_masked(image, mask)
        is_wide = (dilate_mask(1 - mask, 1) == 0).flatten(1).any(1)  # Interpolation suffices for a 2 px crack.
        if not is_wide.any():
            return estimate
        smooth, guides, flip_dims = estimate[is_wide], guides[is_wide], [3] * (view % 2)
        (height, width), mask = smooth.shape[2:], guides[:, :1]
        size, top, left, visible_count = max(height, width), 0, 0, self.config.shown_patches
        if shift is not None:
            patch_size, visible_count = size // 14, round(visible_count * ENSEMBLE_PATCH_FACTOR)
            size, top, left = size + patch_size, int(patch_size * shift), int(patch_size * ((3 * shift + 0.4) % 1))
        padding = (left, size - width - left, top, size - height - top)
        square, square_guides = (F.pad(x, padding, mode="replicate").flip(flip_dims) for x in (smooth, guides))
        prediction = self._predict_patches(square, square_guides, view, visible_count, adapter).flip(flip_dims)
        prediction = Box(top, left, top + height, left + width).crop_tensor(prediction)
        # Interpolating the error on visible pixels into the mask removes the seam.
        estimate[is_wide] = smooth.lerp((prediction + interpolate_masked(smooth - prediction, mask)).clamp(-1, 1), mask)
        return estimate

    def _predict_patches(
        self, smooth: Tensor, guides: Tensor, variant: int, visible_count: int, adapter: LayoutAdapter | None
    ) -> Tensor:
        autoencoder = self.load_network(reduce_precision=adapter is None or not adapter.training)
        image = resize_image(smooth, (autoencoder.image_size,) * 2)
        coverage = F.adaptive_avg_pool2d(guides[:, :1], autoencoder.image_size // autoencoder.patch_size)
        # The intact patches nearest to the mask are visible, with a quasi-random sample of distant ones.
        is_masked = coverage > (MAX_MASKED_FRACTION if adapter is None else adapter.config.lost_patch_share)
        proximity = F.avg_pool2d(F.avg_pool2d(coverage, 3, 1, 1), 3, 1, 1) - 9 * coverage * is_masked
        jitter = (torch.arange(coverage[0].numel(), device=coverage.device) + variant) * 0.618 % 1
        visible = (proximity.flatten(1) + 0.2 * jitter).topk(min(visible_count, len(jitter))).indices
        is_requested = coverage > 0.01
        requested = coverage.flatten(1).topk(int(is_requested.sum((1, 2, 3)).max())).indices

        (mean, deviation), normalized = self.color_statistics.float(), self.normalize_image(image)
        hook = adapter and adapter.create_hook(normalized, guides, torch.cat([visible, requested], 1), autoencoder)
        prediction = autoencoder(normalized, visible, requested, hook or (lambda depth, tokens: tokens))
        prediction = (prediction * deviation + mean) * 2 - 1
        return resize_image(
            image.lerp(prediction, F.interpolate(is_requested.float(), image.shape[2:])), smooth.shape[2:]
        )
