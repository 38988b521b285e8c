"""Times every preset, the published samplers and PatchMatch on the same cases."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import RePaintScheduler
from tqdm import tqdm

from ..data.dataset import Pixels
from ..metrics import Lpips, compute_masked_psnr, compute_psnr, to_signed_tensor
from ..models import describe_device, load_pipeline, select_device
from ..pipelines.engine.image_buffer import to_tensor
from ..pipelines.pipeline_denoise import PAPER_STOP_TIMESTEP
from ..reports.markdown import format_table
from .cases import Case, load_cases
from .cleaning import add_degradation
from .methods import EvaluationMethod, create_generator, create_named_method, list_optional_baselines

PAPER_STEPS, REPAINT_STEPS, REPAINT_JUMP = 1000, 250, 10
BENCHMARK_PRESETS = {
    "mural": ("default", "fast", "conservative", "diffusion"),
    "building": ("default", "fast", "paper"),
}


@dataclass(frozen=True)
class BenchmarkEntry:
    name: str
    run: Callable[[Case], Any]
    step_fraction: float = 1.0  # Of the network passes of a complete run.
    is_fill: bool = True


def create_entry(method: EvaluationMethod) -> BenchmarkEntry:
    return BenchmarkEntry(method.name, lambda case: method.fill_case(case, 0))


def create_repaint_scheduler(steps: int) -> Any:
    scheduler = RePaintScheduler(PAPER_STEPS)
    scheduler.set_timesteps(steps, ceil(REPAINT_JUMP * steps / REPAINT_STEPS), jump_n_sample=10)
    return scheduler


def count_repaint_passes(steps: int) -> int:
    return 1 + int((create_repaint_scheduler(steps).timesteps.diff() < 0).sum())


def run_repaint(pipeline: Any, steps: int, case: Case) -> Pixels:
    """Lugmayr et al. (2022), by diffusers' scheduler, on the model's unconditional prior."""
    scheduler, schedule, generator = create_repaint_scheduler(steps), pipeline.noise_schedule, create_generator(0)
    known, known_mask = (
        tensor.to(pipeline.device) for tensor in (to_signed_tensor(case.damaged), to_tensor(~case.mask))
    )
    prior = pipeline.create_prior()
    sample, previous_timestep = torch.randn(known.shape, generator=generator).to(known), PAPER_STEPS
    for timestep in scheduler.timesteps.tolist():
        if timestep < previous_timestep:
            clean, alpha_cumprod = prior(sample, timestep)[:, :3], schedule.get_alpha_cumprod(timestep)
            noise = (sample - alpha_cumprod**0.5 * clean) / (1 - alpha_cumprod) ** 0.5
            sample = scheduler.step(noise, timestep, sample, known, known_mask, generator).prev_sample
        else:
            sample = scheduler.undo_step(sample, previous_timestep, generator)
        previous_timestep = timestep
    pixels = (127.5 * sample[0].clamp(-1, 1) + 128).byte().permute(1, 2, 0).cpu().numpy()
    return np.where(case.mask[..., None], pixels, case.target)


def create_sampler_entries(model: str | None, step_fraction: float) -> list[list[BenchmarkEntry]]:
    """Return groups of published samplers, each preceded by the default that it is compared with."""
    inpainter, cleaner = load_pipeline("restore", model), load_pipeline("clean", model)
    cleaning_steps = PAPER_STEPS - PAPER_STOP_TIMESTEP
    steps = {
        full_count: max(2, round(step_fraction * full_count))
        for full_count in (PAPER_STEPS, REPAINT_STEPS, cleaning_steps)
    }

    def fill(case: Case, **options: Any) -> Any:
        return inpainter(case.damaged, case.mask, generator=create_generator(0), **options).images[0]

    def clean(case: Case, **options: Any) -> Any:
        degraded = add_degradation(case.target, "speckle", np.random.default_rng(0))
        return cleaner(degraded, generator=create_generator(0), **options).images[0]

    def create_paper_entry(name: str, run: Callable[..., Any], full_count: int) -> BenchmarkEntry:
        shortened = partial(run, preset="paper", num_inference_steps=steps[full_count])
        return BenchmarkEntry(name, shortened, steps[full_count] / full_count, run is fill)

    repaint_fraction = count_repaint_passes(steps[REPAINT_STEPS]) / count_repaint_passes(REPAINT_STEPS)
    return [
        [
            BenchmarkEntry("default", fill),
            create_paper_entry("paper (Algorithm 1)", fill, PAPER_STEPS),
            BenchmarkEntry("RePaint", partial(run_repaint, inpainter, steps[REPAINT_STEPS]), repaint_fraction),
        ],
        [
            BenchmarkEntry("cleaning, default", clean, is_fill=False),
            create_paper_entry("cleaning, paper", clean, cleaning_steps),
        ],
    ]


def format_significant(number: float) -> str:
    return np.format_float_positional(number, 3, fractional=False, trim="-")


def time_entries(entries: Sequence[BenchmarkEntry], cases: Sequence[Case], lpips: Lpips) -> list[list[Any]]:
    """Interleave the entries on each case, so that background load affects all equally. The first is the reference."""
    entries[0].run(cases[0])  # Warm-up.
    measurements = []
    for case in tqdm(cases, unit="case", delay=2, leave=False):
        target = to_signed_tensor(case.target)
        features = lpips.extract_features(target)
        for entry in entries:
            start_time = time.perf_counter()
            result = np.asarray(entry.run(case))
            seconds, image = (time.perf_counter() - start_time) / entry.step_fraction, to_signed_tensor(result)
            psnr_value = (
                compute_masked_psnr(image, target, to_tensor(case.mask))
                if entry.is_fill
                else compute_psnr(result, case.target)
            )
            measurements.append((seconds, float(psnr_value), lpips.compare_pixels(result, features)))
    means = np.reshape(measurements, (len(cases), len(entries), 3)).mean(0)
    return [
        [
            entry.name
            + (f", extrapolated from {entry.step_fraction:.0%} of its steps" if entry.step_fraction < 1 else ""),
            len(cases),
            format_significant(seconds),
            format_significant(seconds / means[0, 0]),
            *((f"{psnr_value:.2f}", f"{distance:.4f}") if entry.step_fraction == 1 else ("", "")),
        ]
        for entry, (seconds, psnr_value, distance) in zip(entries, means, strict=True)
    ]


@torch.no_grad()
def run_benchmark(
    source: Path, kind: str, model: str | None, count: int | None, slow_count: int, step_fraction: float | None
) -> str:
    cases, lpips = load_cases(source, count, heavy=False, seed=0), Lpips(select_device())
    pipeline = partial(load_pipeline, "restore" if kind == "mural" else "rebuild", model)
    names = [*BENCHMARK_PRESETS[kind], *list_optional_baselines()]
    methods = [create_named_method(name, kind, pipeline) for name in names]
    rows = time_entries([create_entry(method) for method in methods], cases, lpips)
    if kind == "mural" and slow_count:
        for entries in create_sampler_entries(model, step_fraction or (1 if torch.cuda.is_available() else 0.04)):
            rows += time_entries(entries, cases[:slow_count], lpips)
    header = ["Method", "Cases", "Seconds", "Times the default's", "PSNR (of the hole, for a fill)", "LPIPS"]
    return f"{describe_device()}\n\n{format_table(header, rows)}"
