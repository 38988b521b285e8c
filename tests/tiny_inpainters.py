"""Builds tiny random inpainting pipelines of two diffusers families, with a LoRA and a ControlNet for the first."""

import string

import diffusers
import torch
import transformers
from peft import LoraConfig, get_peft_model_state_dict


def build_clip():
    tokens = [
        "<|startoftext|>",
        "<|endoftext|>",
        *string.ascii_lowercase,
        *(f"{x}</w>" for x in string.ascii_lowercase),
    ]
    tokenizer = transformers.CLIPTokenizer(
        {token: index for index, token in enumerate(tokens)}, [], model_max_length=16
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.CLIPTextConfig(
        vocab_size=len(tokens), bos_token_id=0, eos_token_id=1, pad_token_id=1, **sizes
    )
    return {"tokenizer": tokenizer, "text_encoder": transformers.CLIPTextModel(config)}


def build_vae():
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    return diffusers.AutoencoderKL(block_out_channels=[8] * 3, norm_num_groups=4, shift_factor=0.0, **blocks)


def build_unet(in_channels):
    return diffusers.UNet2DConditionModel(
        sample_size=16,
        in_channels=in_channels,
        down_block_types=["DownBlock2D", "CrossAttnDownBlock2D"],
        up_block_types=["CrossAttnUpBlock2D", "UpBlock2D"],
        block_out_channels=[8, 16],
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=16,
        attention_head_dim=2,
    )


@torch.no_grad()
def build_tiny_inpainters(directory):
    torch.manual_seed(0)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    unchecked = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    unet = build_unet(9)
    pipeline = diffusers.StableDiffusionInpaintPipeline(
        vae=build_vae(), unet=unet, scheduler=scheduler, **build_clip(), **unchecked
    )
    pipeline.save_pretrained(directory / "stable-diffusion")
    pipeline.save_pretrained(directory / "half", variant="fp16")
    pipeline.save_pretrained(directory / "pickled", safe_serialization=False)
    unet.add_adapter(LoraConfig(r=2, target_modules=["to_v"], init_lora_weights=False))
    pipeline.save_lora_weights(directory / "lora", get_peft_model_state_dict(unet))
    controlnet = diffusers.ControlNetModel.from_unet(build_unet(4), conditioning_embedding_out_channels=[4, 4, 4])
    for parameter in controlnet.parameters():  # Its output layers are initialized to zero.
        parameter += 0.2 * torch.randn_like(parameter)
    controlnet.save_pretrained(directory / "controlnet")

    pieces = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase)]
    config = transformers.T5Config(vocab_size=len(pieces), d_model=16, d_kv=4, d_ff=16, num_layers=1, num_heads=2)
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=1,
        joint_attention_dim=16,
        pooled_projection_dim=16,
        axes_dims_rope=[4, 6, 6],
    )
    diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=build_vae(),
        transformer=transformer,
        text_encoder_2=transformers.T5EncoderModel(config),
        tokenizer_2=transformers.T5Tokenizer(pieces, extra_ids=0),
        **build_clip(),
    ).save_pretrained(directory / "flux")
    return directory
