"""The components and the unconditional prior that both mural pipelines use."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from diffusers import ModelMixin, SchedulerMixin, UNet2DModel
from torch import Tensor

from .arguments import check_range, prepare_masks
from .base import RestorationPipeline
from .damage_map import DamageMap
from .detection import DamageDetector
from .engine.image_buffer import BinaryMask, ImageInput, to_image_buffers
from .errors import IntonacoError
from .image_ops import call_padded
from .legacy.components import LEGACY_FILL_COMPONENTS
from .legacy.mural_network import MuralDenoiser
from .models.context_network import ContextNetwork
from .models.degradation_network import DegradationNetwork
from .models.dino import DinoFeatureExtractor
from .models.inpainting_network import InpaintingNetwork
from .models.protocols import PriorNetwork
from .presets import DEFAULT_SENSITIVITY
from .sampling import Denoiser, NoiseSchedule


class MuralPipeline(RestorationPipeline):
    unet: InpaintingNetwork | MuralDenoiser | UNet2DModel
    scheduler: SchedulerMixin
    wear: DegradationNetwork | None
    survey: ContextNetwork | None
    features: DinoFeatureExtractor | None
    component_classes = {
        "unet": (InpaintingNetwork, MuralDenoiser, UNet2DModel),
        "scheduler": (),
        **LEGACY_FILL_COMPONENTS,
        "wear": (DegradationNetwork,),
        "survey": (ContextNetwork,),
        "features": (DinoFeatureExtractor,),
    }
    network_name, model_kind = "unet", "mural"
    _optional_components = list(component_classes)[2:]

    def __init__(
        self,
        unet: ModelMixin,
        scheduler: SchedulerMixin,
        layout: ModelMixin | None = None,
        settings: dict[str, Any] | None = None,
        training: dict[str, Any] | None = None,
        format_version: int = 1,
        wear: ModelMixin | None = None,
        survey: ModelMixin | None = None,
        features: ModelMixin | None = None,
        finisher: ModelMixin | None = None,
        adapter: ModelMixin | None = None,
        kind: str = "mural",
    ) -> None:
        super().__init__()
        self.register_modules(unet=unet, scheduler=scheduler, wear=wear, survey=survey, features=features)
        self.register_modules(layout=layout, finisher=finisher, adapter=adapter)
        self.register_metadata(settings, training, format_version)

    @property
    def is_conditional(self) -> bool:
        """Whether the network was trained with visible pixels as an input."""
        return isinstance(self.unet, PriorNetwork) and not self.config.settings.get("unconditional")

    @property
    def noise_schedule(self) -> NoiseSchedule:
        return NoiseSchedule.from_scheduler(self.scheduler)

    def create_prior(self) -> Denoiser:
        """Return the unconditional denoiser, for tiles of any size on the network's device."""
        unet, schedule, multiple = self.unet, self.noise_schedule, self.tiler.size_multiple

        def denoise(noisy: Tensor, timestep: int) -> Tensor:
            if isinstance(unet, PriorNetwork):
                return unet.denoise_unconditional(noisy, timestep, schedule.get_alpha_cumprod(timestep))
            output = unet(noisy.to(unet.dtype), timestep).sample.float()
            return torch.cat([schedule.to_clean_estimate(output[:, :3], noisy, timestep), output[:, 3:]], 1)

        return lambda noisy, timestep: call_padded(partial(denoise, timestep=timestep), [noisy], multiple)

    def find_damage(
        self,
        image: ImageInput,
        sensitivity: float = DEFAULT_SENSITIVITY,
        spots: ImageInput = None,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> BinaryMask:
        """Return a boolean array that is true wherever `map_damage` detects damage, confidently or not."""
        return self.map_damage(image, sensitivity, spots, on_progress).mask

    @torch.no_grad()
    def map_damage(
        self,
        image: ImageInput,
        sensitivity: float = DEFAULT_SENSITIVITY,
        spots: ImageInput = None,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> DamageMap:
        """Return the cracks, flakes and bare plaster of one image, with a confidence for each region.

        Args:
            sensitivity: From 0, only the most certain damage, to 1.
            spots: White on a sample of the damage. Only damage of a similar color is then returned.
        """
        if self.wear is None:
            raise IntonacoError("This model cannot detect damage; add that with `intonaco train wear --from MODEL`.")
        check_range("sensitivity", sensitivity, 0, 1)
        if len(buffers := to_image_buffers(image)) != 1:
            raise IntonacoError(f"Detection takes one image at a time, got {len(buffers)}.")
        (spot_mask,) = prepare_masks(spots, buffers, "spots")
        if spot_mask is not None and not spot_mask.any():
            raise IntonacoError("`spots` is empty: paint a sample of the damage in white.")
        detector = DamageDetector(self.wear, self.survey, self.features, on_progress)
        return detector.map_damage(buffers[0], sensitivity, spot_mask)
