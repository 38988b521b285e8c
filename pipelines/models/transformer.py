"""Vision transformer layers, built from weights in the layout of `transformers` without depending on it."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

TRANSFORMER_FILES = ("config.json", "model.safetensors")
Layer = Callable[[Tensor], Tensor]


class Int8Linear:
    """A linear layer with one dynamic scale for each token. It is two to four times faster on x86."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        # Weights get seven bits, since AVX2 accumulates pairs of products in 16 bits.
        self.scales = torch.maximum(weight.amax(1), -weight.amin(1)).clamp(min=1e-12) / 63
        quantized = (weight / self.scales[:, None]).round_().to(torch.int8)
        self.packed, self.bias = torch.ops.onednn.qlinear_prepack(quantized, None), bias
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, tokens: Tensor) -> Tensor:
        scale = tokens.abs().amax(-1, keepdim=True).clamp_(min=1e-20) / 127
        quantized = (tokens / scale).add_(128.5).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, 128, self.packed, self.scales, self.zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, product, scale)


class TransformerWeights:
    """With `reduce_precision`, float32 becomes int8 on an x86 CPU and float16 on a GPU, and has no gradient."""

    def __init__(self, directory: Path, device: torch.device, dtype: torch.dtype, reduce_precision: bool) -> None:
        self.config = json.loads((directory / TRANSFORMER_FILES[0]).read_text(encoding="utf-8"))
        tensors = load_file(directory / TRANSFORMER_FILES[1])
        self.tensors = {name.replace("decoder_encoder.layer", "decoder_layers"): tensors[name] for name in tensors}
        reduce_precision &= dtype == torch.float32
        self.device, self.dtype = device, torch.float16 if reduce_precision and device.type == "cuda" else dtype
        is_x86 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        self.uses_int8 = reduce_precision and is_x86

    def __getitem__(self, name: str) -> Tensor:
        """Return a copy, since a view would keep the whole file mapped."""
        return self.tensors[name].to(self.device, self.dtype, copy=True)

    def create_linear(self, name: str) -> Layer:
        return partial(F.linear, weight=self[f"{name}.weight"].flatten(1), bias=self[f"{name}.bias"])

    def create_fused_linear(self, *names: str) -> Layer:
        """Return one layer whose output is that of all `names`, concatenated."""
        fused = (torch.cat([self.tensors[f"{name}.{kind}"] for name in names]) for kind in ("weight", "bias"))
        weight, bias = (tensor.to(self.device, self.dtype) for tensor in fused)
        return Int8Linear(weight, bias) if self.uses_int8 else partial(F.linear, weight=weight, bias=bias)

    def create_norm(self, name: str) -> Layer:
        weight, bias, epsilon = self[f"{name}.weight"], self[f"{name}.bias"], self.config["layer_norm_eps"]
        return lambda tokens: F.layer_norm(tokens, weight.shape, weight, bias, epsilon)

    def create_attention(self, block: str, norm_name: str, head_count: int) -> Layer:
        norm = self.create_norm(f"{block}.{norm_name}")
        qkv = self.create_fused_linear(*(f"{block}.attention.attention.{name}" for name in ("query", "key", "value")))
        projection = self.create_fused_linear(f"{block}.attention.output.dense")

        def apply_attention(tokens: Tensor) -> Tensor:
            query, key, value = qkv(norm(tokens)).unflatten(-1, (3, head_count, -1)).permute(2, 0, 3, 1, 4)
            return projection(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))

        return apply_attention

    def create_mlp(self, block: str, norm_name: str, *linear_names: str) -> Layer:
        norm = self.create_norm(f"{block}.{norm_name}")
        first, second = (self.create_fused_linear(f"{block}.{name}") for name in linear_names)
        return lambda tokens: second(F.gelu(first(norm(tokens))))
