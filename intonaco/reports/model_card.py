"""A model's card, rendered from the training record in its config."""

from collections import defaultdict
from typing import Any

from huggingface_hub import ModelCardData

from .markdown import escape_markdown, format_table

PURPOSES = {
    "mural": "fills the damage of wall paintings and cleans their degradation, after Hu, Yu and Zhou "
    '("GuidePaint", npj Heritage Science 13, 118, 2025)',
    "building": "rebuilds the lost parts of historical buildings from a sketch and a style, after "
    "Qi, Kang and Shan (IIETA, 2026)",
}
EXAMPLE = """```python
from PIL import Image

from {package} import {name}

pipeline = {name}.from_pretrained("{source}"{options})
pipeline(Image.open("image.png"), Image.open("mask.png")).images[0].save("restored.png")
```"""
LIMITS = """A fill is conjecture, never evidence of what was there. Faces and writing are not recovered, and a model
does best on images like those it was trained on."""
RIGHTS = """The weights' license is `other`: they are bound by the terms of the images above. If you need clear
rights, train a new model on your own collection with `intonaco train`."""
COMPONENT_TITLES = {
    "wear": "Degradation network",
    "survey": "Context network",
    "finisher": "Refiner",
    "adapter": "Adapter",
}
VALIDATION_SCORES = {
    "hole_psnr": ("hole PSNR of one network pass", "{:.2f} dB"),
    "layout_psnr": ("hole PSNR of the initial estimate", "{:.2f} dB"),
    "sketched_psnr": ("hole PSNR of the initial estimate with a sketch", "{:.2f} dB"),
    "finished_psnr": ("hole PSNR of whole fills", "{:.2f} dB"),
    "lpips": ("LPIPS", "{:.3f}"),
    "denoised_psnr": ("PSNR after denoising", "{:.2f} dB"),
    "cleaned_psnr": ("PSNR after cleaning simulated degradation", "{:.2f} dB"),
    "iou": ("IoU on simulated damage", "{:.3f}"),
    "survey_iou": ("IoU on simulated and annotated damage", "{:.3f}"),
}


def describe_validation_scores(run: dict[str, Any]) -> list[str]:
    return [
        f"Held-out {name}: {template.format(scores[0])} before, {template.format(scores[-1])} after."
        for key, (name, template) in VALIDATION_SCORES.items()
        if (scores := run.get(f"held_out_{key}"))
    ]


def describe_component_training(title: str, runs: list[dict[str, Any]]) -> list[str]:
    """Summarize all runs of one component, with the settings and the scores of the last."""

    def join_unique(values: Any, separator: str = ", ") -> str:
        return escape_markdown(separator.join(dict.fromkeys(values)))

    return [
        f"### {title}",
        f"{sum(run['steps'] for run in runs):,} steps in {sum(run['minutes'] for run in runs):g} minutes "
        f"({join_unique(run['hardware'] for run in runs)}), on {max(run['pictures'] for run in runs):,} images "
        f"from {join_unique(name for run in runs for name in run['data'])}.",
        f"Data and terms: {join_unique((run['terms'] or 'not recorded.' for run in runs), ' ')}",
        f"Last run: {join_unique(f'{name} {value}' for name, value in runs[-1]['recipe'].items())}.",
        *describe_validation_scores(runs[-1]),
    ]


def render_model_card(pipeline: Any, repository: str | None = None) -> str:
    """With a `repository`, the example needs only diffusers, since an export includes its code."""
    kind, training = pipeline.model_kind, pipeline.config.training
    tags = ["inpainting", "image-restoration", "cultural-heritage", "intonaco", kind]
    header = ModelCardData(license="other", library_name="diffusers", pipeline_tag="image-to-image", tags=tags)
    parameter_count = sum(parameter.numel() for parameter in pipeline.main_network.parameters())
    package, name = ("diffusers", "DiffusionPipeline") if repository else ("intonaco", type(pipeline).__name__)
    options = ", trust_remote_code=True" if repository else ""
    sections = [
        f"---\n{header.to_yaml()}\n---",
        f"# Intonaco {kind} model",
        f"This model of {parameter_count / 1e6:.1f} million parameters {PURPOSES[kind]}. "
        "A fill changes no pixel outside its mask.",
        EXAMPLE.format(package=package, name=name, source=repository or "path/to/this/directory", options=options),
    ]
    if scores := training.get("scores"):
        sections += ["## Scores", escape_markdown(scores["method"]), format_table(scores["header"], scores["rows"])]
    runs_by_title = defaultdict(list)
    for run in training.get("runs", []):
        runs_by_title[COMPONENT_TITLES.get(run.get("kind"), "Inpainting network")].append(run)
    paragraphs = [text for title, runs in runs_by_title.items() for text in describe_component_training(title, runs)]
    sections += ["## Training", *(paragraphs or ["Not recorded."]), "## Limits", LIMITS, "## Rights", RIGHTS]
    sections += [backbone.credit for backbone in pipeline.backbones.values()]
    if kind == "building" and pipeline.styles is not None:
        keys = ("name", "source", "place", "period")
        rows = [[entry[key] for key in keys] for entry in pipeline.styles.config.entries]
        sections += ["## Styles", format_table([key.capitalize() for key in keys], rows)]
    return "\n\n".join(sections) + "\n"
