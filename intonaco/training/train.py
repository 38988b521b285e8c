"""Runs a training, and writes its model."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from ..data.dataset import list_entries, split_entries
from ..hub.bundle import write_pipeline_code
from ..io.storage import lock_destination
from ..models import describe_device, get_model_directory
from ..pipelines.errors import IntonacoError
from ..pipelines.loading import INDEX_NAME, read_model_index
from ..pipelines.models.backbone import PretrainedBackbone
from ..reports.model_card import render_model_card
from .config import CONFIG_TABLES, build_training_config
from .context_task import ContextTask
from .degradation_task import DegradationTask
from .inpainting_task import InpaintingTask
from .legacy.building_task import BuildingTask
from .legacy.component_tasks import AdapterTask, RefinerTask
from .legacy.config import FORMAT_1_TABLES
from .legacy.mural_task import MuralTask
from .task import TrainingTask
from .trainer import Trainer, TrainingDuration

CHECKPOINT_NAME, LOGS_NAME = "unfinished-run", "logs"
TASK_CLASSES: dict[str, Any] = {
    "mural": InpaintingTask,
    "building": InpaintingTask,
    "wear": DegradationTask,
    "survey": ContextTask,
}
FORMAT_1_TASK_CLASSES = {"mural": MuralTask, "building": BuildingTask, "adapter": AdapterTask, "finisher": RefinerTask}


def convert_for_saving(component: Any) -> Any:
    if not isinstance(component, torch.nn.Module) or isinstance(component, PretrainedBackbone):
        return component
    return copy.deepcopy(component).cpu().half()


def save_trained_model(task: TrainingTask, network: Any, run: dict[str, Any], directory: Path) -> None:
    """Replace file by file, the index last, so that the model in `directory` always loads."""
    source = task.pipeline
    components = {
        name: convert_for_saving(value) for name, value in (source.components | {task.component_name: network}).items()
    }
    training = {"runs": [*source.config.training.get("runs", []), run]}
    pipeline = type(source)(
        **components, settings=source.config.settings | task.get_model_settings(), training=training
    )
    with lock_destination(directory / INDEX_NAME) as temporary_directory:
        pipeline.save_pretrained(temporary_directory)
        write_pipeline_code(pipeline, temporary_directory)
        task.save_auxiliary_files(temporary_directory)
        (temporary_directory / "README.md").write_text(render_model_card(pipeline), encoding="utf-8")
        for path in sorted(
            filter(Path.is_file, temporary_directory.rglob("*")), key=lambda path: path.name == INDEX_NAME
        ):
            target = directory / path.relative_to(temporary_directory)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)


def train_model(
    kind: str,
    sources: Sequence[Path],
    output: Path,
    duration: TrainingDuration,
    *,
    start_from: str | Path | None = None,
    size: str | None = None,
    model_format: int | None = None,
    preset: str = "default",
    without: Sequence[str] = (),
    changes: dict[str, Any] | None = None,
    seed: int = 0,
    save_every: float = 120,
    terms: str = "",
) -> dict[str, Any]:
    """Train, or resume the run in `output`. Return the run's entry in the model's training record."""
    if start_from and size:
        raise IntonacoError("Give --from or --size, not both: a fine-tuned model keeps its size.")
    if model_format and (start_from or kind not in ("mural", "building")):
        raise IntonacoError(
            "--format applies only to a new mural or building model: a fine-tuned one keeps its format."
        )
    if start_from and kind in ("mural", "building"):
        model_format = read_model_index(get_model_directory(start_from, kind)).get("format_version", 1)
    tables, task_classes = CONFIG_TABLES, TASK_CLASSES
    if model_format != 2:
        tables, task_classes = tables | FORMAT_1_TABLES, task_classes | FORMAT_1_TASK_CLASSES
    checkpoint_directory = output / CHECKPOINT_NAME
    is_occupied = output.is_file() or any(path.name != LOGS_NAME for path in output.glob("[!.]*"))
    if is_occupied and not checkpoint_directory.exists():
        raise IntonacoError(f"{output} is not empty; choose a new directory for the model.")
    on_gpu = torch.cuda.is_available()
    config = build_training_config(tables[kind], preset, without, changes or {}, on_gpu, bool(start_from))
    entries = split_entries(list_entries(sources))
    # Emulated bfloat16 is far slower than float32.
    has_bfloat16 = torch.cuda.is_bf16_supported(False) if on_gpu else torch.cpu._is_avx512_bf16_supported()
    accelerator = Accelerator(
        cpu=not on_gpu,
        mixed_precision="bf16" if has_bfloat16 else "no",
        log_with="tensorboard",
        project_dir=output,
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )
    torch.manual_seed(seed)
    task = task_classes[kind](
        kind, config, start_from, size or ("base" if on_gpu else "small"), [*entries[0], *entries[1]]
    )
    task.pipeline.to(accelerator.device)
    plan = {
        "kind": kind,
        "start": Path(start_from).name if start_from else size or "new",
        "data": [source.resolve().name for source in sources],
        "recipe": config.model_dump(mode="json"),
        "seed": seed,
    }
    trainer = Trainer(task, config, accelerator, checkpoint_directory, plan)

    def describe_run() -> dict[str, Any]:
        state, counts = trainer.state, [len({(entry.source, entry.name) for entry in split}) for split in entries]
        return plan | {
            "pictures": counts[0],
            "held_out": counts[1],
            "terms": terms,
            "steps": state.step_count,
            "minutes": round(state.seconds / 60, 1),
            "hardware": f"{accelerator.num_processes} x {describe_device()}",
            **{
                f"held_out_{name}": [state.initial_scores[name], score]
                for name, score in state.scores.items()
                if accelerator.is_main_process
            },
        }

    accelerator.init_trackers(LOGS_NAME)
    trainer.run_training(
        entries,
        duration,
        seed,
        save_every,
        lambda: save_trained_model(task, trainer.get_result(), describe_run(), output),
    )
    accelerator.end_training()
    return describe_run()
