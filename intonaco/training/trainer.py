"""The training loop on Accelerate: limited by time or by steps, in any number of processes, and resumable."""

import copy
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from diffusers.training_utils import EMAModel
from pydantic import BaseModel
from safetensors.torch import load_model, save_model
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from ..data.dataset import ImageEntry
from ..io.storage import write_text
from ..pipelines.errors import IntonacoError
from .config import TrainingConfig
from .optimizers import create_optimizers
from .task import VALIDATION_SAMPLE_COUNT, TrainingTask

WARMUP_STEP_COUNT, DECAY_FRACTION = 100, 0.6
MAX_GRADIENT_NORM = 2.0
MAX_WORKER_COUNT = 14
STATE_NAME = "state.json"


@dataclass(frozen=True)
class TrainingDuration:
    minutes: float
    step_count: int | None  # Takes precedence.


class TrainerState(BaseModel):
    plan: dict[str, Any]  # A resumed run must have the same.
    step_count: int = 0
    seconds: float = 0.0
    initial_scores: dict[str, float] = {}
    scores: dict[str, float] = {}

    def get_progress_fraction(self, duration: TrainingDuration) -> float:
        return self.step_count / duration.step_count if duration.step_count else self.seconds / (60 * duration.minutes)


class Trainer:
    def __init__(
        self,
        task: TrainingTask,
        config: TrainingConfig,
        accelerator: Accelerator,
        directory: Path,
        plan: dict[str, Any],
    ) -> None:
        """`directory` holds the checkpoint, from which the run resumes if there is one."""
        self.task, self.config, self.accelerator, self.directory = (
            task.to(accelerator.device).train(),
            config,
            accelerator,
            directory,
        )
        self.initial_network, self.ema_network = (
            copy.deepcopy(task.network).requires_grad_(False).eval() for _ in range(2)
        )
        self.ema = EMAModel(task.network.parameters(), decay=0.999, foreach=True)
        self.ema.shadow_params = list(self.ema_network.parameters())
        optimizers = [*create_optimizers(task.network, config), *task.create_auxiliary_optimizers()]
        self.learning_rates = [optimizer.param_groups[0]["lr"] for optimizer in optimizers]
        self.model, *self.optimizers = accelerator.prepare(task, *optimizers)
        self.state = TrainerState(plan=plan)
        if (directory / STATE_NAME).exists():
            self.load_checkpoint()

    def load_checkpoint(self) -> None:
        state = TrainerState.model_validate_json((self.directory / STATE_NAME).read_bytes())
        if changed := [name for name, value in self.state.plan.items() if value != state.plan.get(name)]:
            raise IntonacoError(
                f"{self.directory.parent} holds an unfinished run with another {changed[0]}: "
                "repeat its command, or choose another directory."
            )
        self.accelerator.load_state(self.directory / str(state.step_count))
        load_model(self.ema_network, self.directory / str(state.step_count) / "ema.safetensors")
        self.state, self.ema.optimization_step = state, state.step_count
        self.accelerator.print(f"Resuming at step {state.step_count}.")

    def save_checkpoint(self) -> None:
        """The state file switches to the new checkpoint only when that is complete."""
        path = self.directory / str(self.state.step_count)
        self.accelerator.save_state(path)
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            save_model(self.ema_network, str(path / "ema.safetensors"))
            write_text(self.directory / STATE_NAME, self.state.model_dump_json())
            for previous in set(self.directory.glob("[0-9]*")) - {path}:
                shutil.rmtree(previous)

    def get_result(self) -> Any:
        """Return the averaged network, interpolated towards the initial one by `start_share`."""
        network = copy.deepcopy(self.ema_network)
        torch._foreach_lerp_(
            list(network.parameters()), list(self.initial_network.parameters()), self.config.start_share
        )
        return network

    def iterate_samples(self, entries: Sequence[ImageEntry], seed: int) -> Iterator[Any]:
        seeds = (seed, self.state.step_count, self.accelerator.process_index)
        torch.manual_seed(hash(seeds) % 2**32)
        stream = self.task.create_stream(entries, seeds, is_training=True)
        if self.accelerator.device.type == "cpu":  # The cores are better used for the network.
            return iter(stream)
        worker_count = max(1, min(MAX_WORKER_COUNT, (os.cpu_count() or 1) // torch.cuda.device_count() - 1))
        return iter(
            DataLoader(stream, None, num_workers=worker_count, prefetch_factor=16, multiprocessing_context="spawn")
        )

    @torch.no_grad()
    def validate_network(self, samples: list[Any]) -> None:
        state, (scores, rows) = self.state, self.task.compute_validation_metrics(self.get_result(), samples)
        state.scores = {name: round(score, 4) for name, score in scores.items()}
        state.initial_scores = state.initial_scores or state.scores
        self.accelerator.log({f"held_out/{name}": score for name, score in scores.items()}, state.step_count)
        sheet = torch.cat([torch.cat(list(row[:6]), 2) for row in rows], 1)
        self.accelerator.get_tracker("tensorboard", unwrap=True).add_image(
            "held_out", sheet / 2 + 0.5, state.step_count
        )

    def run_step(self, samples: Iterator[Any], progress_fraction: float) -> dict[str, Tensor]:
        config, state = self.config, self.state
        is_second_stage = progress_fraction >= config.first_stage and state.step_count >= config.first_stage_steps
        factor = config.second_stage_rate if is_second_stage else 1
        if config.annealed:
            factor *= min(1, (state.step_count + 1) / WARMUP_STEP_COUNT) * min(
                1, (1 - progress_fraction) / DECAY_FRACTION
            )
        losses: dict[str, Tensor] = self.model(
            self.task.create_batch(samples, self.ema_network, is_second_stage), is_second_stage
        )
        total = torch.stack(list(losses.values())).sum()
        self.accelerator.backward(total)
        for parameter in self.task.get_frozen_parameters(is_second_stage):
            parameter.grad = None
        norm = self.accelerator.clip_grad_norm_(self.task.network.parameters(), MAX_GRADIENT_NORM)
        if not (total + norm).isfinite():
            raise IntonacoError(f"The loss is not finite at step {state.step_count}; lower `learning_rate`.")
        for optimizer, learning_rate in zip(self.optimizers, self.learning_rates, strict=True):
            for group in optimizer.param_groups:
                group["lr"] = factor * learning_rate
            optimizer.step()
            optimizer.zero_grad()
        self.ema.step(self.task.network.parameters())
        state.step_count += 1
        return losses

    def run_training(
        self,
        entries: tuple[Sequence[ImageEntry], Sequence[ImageEntry]],
        duration: TrainingDuration,
        seed: int,
        save_interval: float,
        export_model: Callable[[], None],
    ) -> None:
        """`entries` are for training and for validation. `export_model` runs at each checkpoint and at the end."""
        accelerator, state, is_main = self.accelerator, self.state, self.accelerator.is_main_process
        # The validation samples do not depend on `seed`, so that runs are comparable.
        validation = list(islice(self.task.create_stream(entries[1], (0,), False), VALIDATION_SAMPLE_COUNT * is_main))
        samples, saved_seconds = self.iterate_samples(entries[0], seed), state.seconds
        if is_main and state.step_count == 0:
            self.validate_network(validation)
        with tqdm(total=100, disable=not is_main, mininterval=1, unit="%") as bar:
            while (progress_fraction := state.get_progress_fraction(duration)) < 1:
                start_time = time.monotonic()
                losses = self.run_step(samples, progress_fraction)
                # All processes share one clock, so that they change stage, save and stop at the same step.
                elapsed = torch.tensor(time.monotonic() - start_time, device=accelerator.device)
                state.seconds += float(accelerator.reduce(elapsed, "mean"))
                if state.step_count % 10 == 1:
                    accelerator.log({f"loss/{name}": loss.item() for name, loss in losses.items()}, state.step_count)
                if state.seconds - saved_seconds >= save_interval:
                    if is_main:
                        self.validate_network(validation)
                    self.save_checkpoint()
                    if is_main:
                        export_model()
                    saved_seconds = state.seconds
                bar.set_postfix(step=state.step_count, **state.scores, refresh=False)
                bar.update(int(100 * min(1, state.get_progress_fraction(duration))) - bar.n)
        if is_main:
            self.validate_network(validation)
            export_model()
            shutil.rmtree(self.directory, ignore_errors=True)
