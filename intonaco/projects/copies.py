"""Steps that run no model, but copy one region from another candidate, or from the image before its fill."""

from datetime import UTC, datetime

from ..io.images import ColorManagedImage, encode_mask_png, read_image
from ..jobs.inputs import History, hash_pixels
from ..jobs.record import FileEntry, Record, encode_generated_mask
from ..jobs.tasks import compute_fraction
from ..pipelines.engine.image_buffer import BinaryMask
from .project import Project, ProjectStep
from .steps import StepWriter

MASK_NAME = "input-mask.png"


def store_region_mask(writer: StepWriter, mask: BinaryMask) -> None:
    (writer.directory / MASK_NAME).write_bytes(encode_mask_png(mask))
    writer.register_inputs()


def build_copy_record(
    writer: StepWriter, fill: Record, note: str, mask: BinaryMask, image: ColorManagedImage, history: History
) -> Record:
    """`fill` is the record of the region's fill. `history` has the parent's steps and the new generated mask."""
    generated_mask = history.generated_mask
    assert generated_mask is not None
    mask_entry = FileEntry(path=MASK_NAME, sha256=writer.inputs[MASK_NAME].sha256)
    changes = {
        "note": note,
        "inputs": {"image": fill.inputs["image"], "mask": mask_entry},
        "styles": None,
        "outputs": writer.get_output_entries(),
        "candidate_seeds": [],
        "origins": [],
        "warnings": [],
        "altered_share": compute_fraction(mask),
        "pixels_sha256": hash_pixels(image),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "generated_share": compute_fraction(generated_mask),
        "generated_mask": encode_generated_mask(generated_mask),
        "earlier": history.steps,
    }
    return fill.model_copy(update=changes)


def replay_copy(project: Project, step: ProjectStep) -> ColorManagedImage:
    assert step.copied_from
    image = project.read_state(step.parent)[0]
    mask = read_image(project.check_file(step.inputs[MASK_NAME])).pixels[..., 0] > 0
    image.pixels[mask] = project.read_output(step.copied_from).pixels[mask]
    return image
