"""The progress bar and diffusers' step callback, for one pipeline call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .errors import IntonacoError

StepCallback = Callable[[Any, int, int, dict[str, Tensor]], dict[str, Tensor] | None]
CALLBACK_TENSORS = ["latents", "clean_estimate", "progress"]


class ProgressTracker:
    """Maps nested loops to sub-intervals of one progress bar."""

    def __init__(self, pipeline: Any, bar: Any, callback: StepCallback | None, tensor_names: Sequence[str]) -> None:
        self.pipeline, self.bar, self.callback, self.tensor_names = pipeline, bar, callback, tensor_names
        self.start, self.width, self.step_count = 0.0, 1.0, 0

    @property
    def is_interrupted(self) -> bool:
        return bool(self.pipeline.interrupt)

    def iterate_items[Item](self, items: Sequence[Item], costs: Sequence[float] | None = None) -> Iterator[Item]:
        """Yield each item, with the current interval narrowed to that item's fraction of `costs`."""
        costs = costs or [1.0] * len(items)
        start, width, total_cost, completed_cost = self.start, self.width, sum(costs), 0.0
        for item, cost in zip(items, costs, strict=True):
            self.start, self.width = start + width * completed_cost / total_cost, width * cost / total_cost
            yield item
            self._advance_bar(1.0)
            completed_cost += cost
        self.start, self.width = start, width

    def _advance_bar(self, fraction: float) -> float:
        progress = self.start + self.width * fraction
        self.bar.update(max(0, round(100 * progress) - self.bar.n))
        return progress

    def report_step(self, fraction: float, timestep: int, latents: Tensor, clean_estimate: Tensor) -> Tensor | None:
        """Run the callback. Return the latents to continue with, or None if the call is interrupted."""
        progress = self._advance_bar(fraction)
        if self.callback:
            tensors = {"latents": latents, "clean_estimate": clean_estimate, "progress": torch.tensor(progress)}
            requested = {name: tensors[name] for name in self.tensor_names}
            latents = (self.callback(self.pipeline, self.step_count, timestep, requested) or {}).get("latents", latents)
        self.step_count += 1
        return None if self.is_interrupted else latents

    def report_result(self, image: Tensor, timestep: int = 0) -> Tensor:
        """Report a last or only step, and return `image` or the callback's replacement."""
        replacement = self.report_step(1.0, timestep, image, image)
        return image if replacement is None else replacement


@contextmanager
def track_progress(pipeline: Any, callback: StepCallback | None, names: Sequence[str]) -> Iterator[ProgressTracker]:
    if unknown := sorted(set(names) - set(CALLBACK_TENSORS)):
        raise IntonacoError(f"A callback can receive {', '.join(CALLBACK_TENSORS)}, but not {', '.join(unknown)}.")
    pipeline._interrupt = False
    with pipeline.progress_bar(total=100) as bar:
        yield ProgressTracker(pipeline, bar, callback, names)
    pipeline.maybe_free_model_hooks()
