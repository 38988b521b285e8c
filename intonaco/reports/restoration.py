"""The report's section for a sequence of steps."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..io.images import ColorManagedImage
from ..jobs.record import Record, Step
from ..jobs.results import describe_change, list_remarks
from ..pipelines.damage_map import DamageMap
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.image_ops import Box
from ..surveys.measure import Survey, survey_image
from ..surveys.svg import MAX_NUMBERED_COUNT, render_map
from .history import StepImages
from .sections import (
    DETAIL_SIZE,
    STEP_PREVIEW_SIZE,
    Block,
    Section,
    Table,
    create_detail,
    create_figure,
    create_map_block,
    label_attribution,
    select_details,
)
from .visualization import apply_hatching, visualize_residual

BOX_HEADER = "Left, top, right, bottom (px)"
FILL_TASKS = ("restore", "rebuild")
MAP_CAPTIONS = {"uncertainty": "Expected error (brighter is larger)", "disagreement": "Disagreement (brighter is more)"}


def describe_mask_source(step: Step) -> str:
    if step.detected_share is not None:
        return "The mask was detected by the model."
    if step.mask_detected:
        return "The mask came from detection, and may have been corrected."
    return "The mask was supplied by the operator."


def list_step_facts(step: Step) -> dict[str, str]:
    settings = ", ".join(f"{name} {value}" for name, value in step.settings.items() if value or name == "seed")
    files = {f"Input {role}".replace("_", " "): entry for role, entry in step.inputs.items()}
    return {
        "Made": ", ".join(filter(None, (step.created, step.attribution.get("operator"), step.release, step.device))),
        "Settings": settings,
        "Model": f"{step.model.name}, SHA-256 {step.model.sha256}" if step.model.sha256 else "none",
        **{label: f"{entry.name}, SHA-256 {entry.sha256}" for label, entry in files.items()},
        "Result pixels": f"SHA-256 {step.pixels_sha256}",
    }


def create_step_block(number: int, images: StepImages, shows_result: bool) -> Block:
    step, readers = images.step, images.readers
    block = Block(f"Step {number}: {step.task}", facts=list_step_facts(step))
    if step.task == "detect":
        block.texts.append(f"Damage was detected on {step.detected_share or 0:.1%} of the image, which is unchanged.")
    elif not images.is_copy:
        block.texts += [describe_change(step), *[describe_mask_source(step)] * (step.task in FILL_TASKS)]
    block.texts += [step.note] * bool(step.note)
    if shows_result and step.task != "detect" and "result" in readers:
        block.figures.append(create_figure(f"Result of step {number}", readers["result"](), STEP_PREVIEW_SIZE))
    if step.task not in ("detect", *FILL_TASKS) and {"input", "result"} <= readers.keys():
        before, after = readers["input"](), readers["result"]()
        if before.pixels.shape == after.pixels.shape:
            residual = visualize_residual(before, after)
            caption = f"What {'was removed' if step.task == 'clean' else 'changed'}, amplified"
            block.figures.append(create_figure(caption, residual, STEP_PREVIEW_SIZE))
    captions = {"overlay": "Detected: confident in red, for review in amber"} | MAP_CAPTIONS
    block.figures += [create_figure(captions[r], readers[r](), STEP_PREVIEW_SIZE) for r in captions if r in readers]
    if step.regions and not images.is_copy:
        origins = step.regions[:MAX_NUMBERED_COUNT]
        rows = [[", ".join(map(str, r.box)), r.pixel_count, r.describe_origin(), r.similarity] for r in origins]
        omitted_count = len(step.regions) - len(rows) + step.origins[0].omitted_count
        block.tables.append(
            Table("Origin of the fill", [BOX_HEADER, "Pixels", "Origin", "Similarity"], rows, omitted_count)
        )
    if step.task != "detect" and step.detected_share is not None and "confidence" in readers:
        regions = DamageMap(readers["confidence"]().pixels[..., 0]).list_review_regions()
        rows = [
            [", ".join(map(str, r.box)), r.pixel_count, f"{r.confidence:.2f}"] for r in regions[:MAX_NUMBERED_COUNT]
        ]
        header = [BOX_HEADER, "Pixels", "Confidence"]
        block.tables += [Table("Detected but not filled: for review", header, rows, len(regions) - len(rows))] * bool(
            rows
        )
    return block


def read_detection(steps: Sequence[StepImages], size: tuple[int, int]) -> DamageMap | None:
    """Merge the steps' confidence maps. Of a step that filled its own detection, only the filled part counts."""
    maps = []
    for images in steps:
        if "confidence" in images.readers and (image := images.readers["confidence"]()).size == size:
            damage = DamageMap(image.pixels[..., 0])
            is_filled = images.step.task != "detect" and images.step.detected_share is not None
            maps.append(damage.confidence * damage.confident_mask if is_filled else damage.confidence)
    return DamageMap(reduce(np.maximum, maps)) if maps else None


def crop_image(image: ColorManagedImage, box: Box) -> ColorManagedImage:
    return image.with_pixels(image.pixels[box.slices].copy())


def create_fill_details(survey: Survey, final: ColorManagedImage, steps: Sequence[StepImages]) -> list[Block]:
    """Each image is read once, and gives a crop to each region in which it differs from its step's result."""
    details, blocks = select_details(survey), []
    for region, box in details:
        blocks.append(block := create_detail(survey, region, box, "Before"))
        hatched = apply_hatching(crop_image(final, box), survey.labels[box.slices] > 0)
        block.figures += [
            create_figure("After", final, DETAIL_SIZE, box),
            create_figure("Hatched", hatched, DETAIL_SIZE),
        ]

    def read_region_pixels(image: ColorManagedImage) -> list[np.ndarray]:
        return [image.pixels[region.slices][survey.labels[region.slices] == region.number] for region, _ in details]

    for number, images in enumerate(steps, 1):
        roles = [role for role in images.readers if role.startswith("candidate-") or role in MAP_CAPTIONS]
        if not (details and roles) or (result := images.readers["result"]()).size != final.size:
            continue
        chosen, suffix = read_region_pixels(result), f", step {number}" * (len(steps) > 1)
        for role in sorted(roles, key=lambda role: (role in MAP_CAPTIONS, len(role), role)):
            image, caption = images.readers[role](), MAP_CAPTIONS.get(role, role.replace("candidate-", "Alternative "))
            for block, (_, box), pixels, own in zip(blocks, details, read_region_pixels(image), chosen, strict=True):
                if pixels.any() if role in MAP_CAPTIONS else not np.array_equal(pixels, own):
                    block.figures.append(create_figure(caption + suffix, image, DETAIL_SIZE, box))
    return blocks


def survey_steps(
    image: ColorManagedImage, title: str, mask: BinaryMask, steps: Sequence[StepImages], scale: str | float | None
) -> Survey:
    survey = survey_image(image, title, mask, read_detection(steps, image.size), scale)
    has_map = False
    for images in steps:
        has_map = "confidence" in images.readers or (has_map and images.step.detected_share is None)
        if images.step.mask_detected and not has_map:  # Its regions cannot be told from drawn ones.
            for region in survey.regions:
                region.source = "not recorded" if region.source == "drawn" else region.source
    return survey


def create_history_section(
    title: str, steps: Sequence[StepImages], attribution: dict[str, str], scale: str | float | None = None
) -> Section:
    """The last of `steps` must have a record and a result."""
    edits = [images for images in steps if images.step.task != "detect" and "result" in images.readers]
    last = edits[-1] if edits else steps[-1]
    first_index = next(index for index, images in enumerate(steps) if "input" in images.readers)
    record, original, final = last.step, steps[first_index].readers["input"](), last.readers["result"]()
    assert isinstance(record, Record)
    section = Section(title, label_attribution(attribution, steps[-1].step.created[:10]), is_restoration=bool(edits))
    section.steps = [create_step_block(number, images, len(edits) > 1) for number, images in enumerate(steps, 1)]
    overview, mask = section.overview, record.decode_generated_mask(final.size) if edits else final.pixels[..., 0] > 0
    if edits:
        caption = "After, in false color" if any(s.step.settings.get("false_color") for s in steps) else "After"
        overview.figures = [create_figure("Before", original), create_figure(caption, final)]
        overview.texts = [f"{record.generated_share:.1%} of the pixels are generated or transferred."] * bool(
            record.generated_share
        )
        overview.texts += [describe_change(s.step) for s in steps if s.step.task not in ("detect", *FILL_TASKS)]
        overview.texts += list_remarks(record) or ["The image is unchanged."] * (not overview.texts)
        if first_index:
            overview.texts.append(f"The original was not found, so Before is the input of step {first_index + 1}.")
    if mask is None or original.size != final.size:
        overview.texts = overview.texts or ["The mask no longer has the size of the image."]
        return section
    survey = survey_steps(original, title, mask, steps if edits else [last], scale)
    section.map = create_map_block("Filled regions" if edits else "Condition map", survey)
    section.map_svg = render_map(survey)
    (section.map if edits else overview).texts = survey.remarks
    if edits:
        section.details = create_fill_details(survey, final, steps)
    else:
        section.details = [create_detail(survey, region, box, "Image") for region, box in select_details(survey)]
    return section
