"""Commands that train, evaluate and share models."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from ..pipelines.errors import IntonacoError
from .jobs import Model

Kind = Literal["mural", "building", "cleaning", "detection", "reference", "repeats", "enhancement"]
DEFAULT_MINUTES = 60


def parse_changes(changes: list[str]) -> dict[str, Any]:
    parsed = {}
    for change in changes:
        name, joined, value = change.partition("=")
        if not joined:
            raise IntonacoError(f"--set takes NAME=VALUE, not {change!r}.")
        try:
            parsed[name] = json.loads(value)
        except ValueError:
            parsed[name] = value
    return parsed


def train(
    kind: Annotated[
        Literal["mural", "building", "adapter", "finisher", "wear", "survey"],
        Argument(help="A whole model, or one component of a model."),
    ],
    images: Annotated[list[Path], Argument(help="Directories or tar files of intact images.")],
    output: Annotated[Path, Option("--output", "-o", help="The new model's directory. A stopped run there resumes.")],
    start_from: Annotated[
        str | None, Option("--from", help="Fine-tune a directory, a Hub id, 'bundled', 'mural' or 'building'.")
    ] = None,
    size: Annotated[Literal["small", "base"] | None, Option(help="Default: small on a CPU, base on a GPU.")] = None,
    model_format: Annotated[
        int | None, Option("--format", min=1, max=2, help="A new model's format. Default: 1.")
    ] = None,
    minutes: Annotated[float | None, Option(min=0.001, help=f"Time to train. Default: {DEFAULT_MINUTES}.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Steps to train, in place of --minutes.")] = None,
    preset: Annotated[str, Option(help="default, or paper for the published values.")] = "default",
    without: Annotated[
        list[str] | None, Option(help="A building ablation: frequency, sketch, trident or decoupling.")
    ] = None,
    changes: Annotated[list[str] | None, Option("--set", help="NAME=VALUE, for any training setting.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    save_every: Annotated[float, Option(min=0, help="Seconds between checkpoints.")] = 120,
    terms: Annotated[str, Option(help="Where the images come from and under what terms, for the card.")] = "",
) -> None:
    """Train a model on your own images. No masks or labels are needed."""
    if minutes and steps:
        raise IntonacoError("Give --minutes or --steps, not both.")
    parsed = parse_changes(changes or [])
    from ..reports.model_card import describe_validation_scores
    from ..training.train import train_model
    from ..training.trainer import TrainingDuration

    run = train_model(
        kind,
        images,
        output,
        TrainingDuration(minutes or DEFAULT_MINUTES, steps),
        start_from=start_from,
        size=size,
        model_format=model_format,
        preset=preset,
        without=without or [],
        changes=parsed,
        seed=seed,
        save_every=save_every,
        terms=terms,
    )
    if scores := describe_validation_scores(run):  # Only the main process validates.
        typer.echo(" ".join([f"{output}: {run['steps']} steps.", *scores]))


def evaluate(
    cases: Annotated[Path, Argument(help="A directory with truth/ and mask/, or a directory or tar of intact images.")],
    output: Annotated[Path, Option("--output", "-o", help="Directory for the tables and the sheet.")] = Path(
        "evaluation"
    ),
    kind: Annotated[Kind | None, Option(help="What to score. Default: the fills of --model, else of murals.")] = None,
    model: Model = None,
    methods: Annotated[
        list[str] | None,
        Option(
            "--way",
            help="A preset, no-layout, no-network, no-grain, telea or patchmatch. "
            "Add +clear, +blurred or +sparse for a sketch. "
            "For cleaning: a preset, median, non-local-means or total-variation. Repeatable.",
        ),
    ] = None,
    results: Annotated[list[Path] | None, Option(help="A directory of another tool's results. Repeatable.")] = None,
    count: Annotated[int | None, Option(min=1, help="Cases to use. Default: all, or 48 if generated.")] = None,
    heavy: Annotated[bool, Option("--heavy", help="Replace the masks with ones that take over 60%.")] = False,
    seeds: Annotated[int | None, Option(min=1, help="Seeds for the spread. Default: 4 for murals, else 1.")] = None,
    seed: Annotated[int, Option(min=0, help="For generated cases and for the fills.")] = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the scores of an earlier evaluation.")] = False,
) -> None:
    """Score fills, cleaning, detection or enhancement against the truth, beside other tools."""
    from ..evaluation.evaluate import run_evaluation

    typer.echo(
        run_evaluation(cases, output, kind, model, methods or [], results or [], count, heavy, seeds, seed, overwrite)
    )


def benchmark(
    cases: Annotated[Path, Argument(help="As for evaluate.")],
    kind: Literal["mural", "building"] = "mural",
    model: Model = None,
    count: Annotated[int | None, Option(min=1, help="Cases to use. Default: all, or 48 if generated.")] = None,
    slow_count: Annotated[int, Option(min=0, help="Cases for the published samplers.")] = 2,
    slow_share: Annotated[
        float | None, Option(min=0.001, max=1, help="Of their steps to run. Default: all on a GPU, else 0.04.")
    ] = None,
) -> None:
    """Time every preset beside the published samplers and PatchMatch."""
    from ..evaluation.speed import run_benchmark

    typer.echo(run_benchmark(cases, kind, model, count, slow_count, slow_share))


SelfContained = Annotated[
    bool, Option("--self-contained", help="Also copy the pretrained models, for machines with no internet.")
]


def export(
    model: Annotated[str, Argument(help="A directory, a Hub id, 'mural' or 'building' for a bundled one, or 'space'.")],
    output: Annotated[Path, Option("--output", "-o", help="A new directory.")],
    self_contained: SelfContained = False,
) -> None:
    """Write a complete Hub repository for a model, or for the demo."""
    from ..hub.export import export_model, export_space

    if model == "space":
        export_space(output)
    else:
        export_model(model, output, self_contained)
    typer.echo(output)


def publish(
    model: Annotated[str | None, Argument(help="As for export.")] = None,
    repository: Annotated[str | None, Argument(help="OWNER/NAME on the Hub.")] = None,
    space: Annotated[str | None, Option(help="Publish the demo to this Space, in place of a model.")] = None,
    public: Annotated[bool, Option("--public", help="Let anyone see a new repository.")] = False,
    self_contained: SelfContained = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the files, and upload nothing.")] = False,
) -> None:
    """Upload a model or the demo to the Hub, as the user of `hf auth login`."""
    target = space or repository
    if not target or bool(space) == bool(model):
        raise IntonacoError("Give a MODEL and a REPOSITORY, or else only --space REPOSITORY.")
    from ..hub.publish import publish_repository

    typer.echo(publish_repository(model, target, public, self_contained, dry_run))
