"""Finds the filled region at a point, and its candidates."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ..io.images import read_image
from ..pipelines.engine.image_buffer import BinaryMask
from ..pipelines.image_ops import Box
from ..projects.copies import MASK_NAME
from ..projects.project import StepOutput
from .journal import Point
from .session import EditorSession
from .summaries import FILL_TASKS


@dataclass(frozen=True)
class CroppedMask:
    box: Box
    mask: BinaryMask

    @classmethod
    def from_mask(cls, mask: BinaryMask) -> "CroppedMask":
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        box = Box(top, left, top + height, left + width)
        return cls(box, mask[box.slices].copy())

    def read_box(self, box: Box) -> BinaryMask:
        """Return the mask inside `box`, which may extend past this one's."""
        mask = np.zeros(box.size, bool)
        source = box.shift_bounds(-self.box.top, -self.box.left).expand_bounds(0, self.box.size)
        if min(source.size) > 0:
            mask[source.shift_bounds(self.box.top - box.top, self.box.left - box.left).slices] = self.mask[
                source.slices
            ]
        return mask

    def contains_mask(self, other: "CroppedMask") -> bool:
        return bool(self.read_box(other.box)[other.mask].all())

    def find_nearest_pixel(self, point: Point, radius: int) -> tuple[int, int] | None:
        x, y = map(int, point)
        positions = np.argwhere(self.read_box(Box(y - radius, x - radius, y + radius + 1, x + radius + 1))) - radius
        if not len(positions):
            return None
        dy, dx = positions[np.square(positions).sum(1).argmin()].tolist()
        return x + dx, y + dy

    def select_component(self, pixel: tuple[int, int] | None) -> "CroppedMask":
        """Return the connected component at the pixel (x, y), or else the largest."""
        if pixel is None:
            contours, _ = cv2.findContours(self.mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            seed = max(contours, key=cv2.contourArea)[0, 0].tolist()
        else:
            seed = pixel[0] - self.box.left, pixel[1] - self.box.top
        _, labels, _, (left, top, width, height) = cv2.floodFill(self.mask.astype(np.uint8), None, seed, 2, flags=8)
        box = Box(top, left, top + height, left + width)
        return CroppedMask(box.shift_bounds(self.box.top, self.box.left), labels[box.slices] == 2)


@dataclass(frozen=True)
class Region:
    area: CroppedMask
    fills: list[int]  # The steps that filled all of it, oldest first.
    candidates: list[StepOutput]  # The first is the image before any of those.


def get_step_mask(session: EditorSession, number: int) -> CroppedMask:
    if ("mask", number) not in session.cache:
        step = session.versions.get_step(number)
        pixels = read_image(session.project.check_file(step.inputs.get(MASK_NAME) or step.outputs["mask"])).pixels
        session.cache["mask", number] = CroppedMask.from_mask(pixels[..., 0] > 0)
    mask: CroppedMask = session.cache["mask", number]
    return mask


def list_revisable_fills(session: EditorSession, head: int) -> list[int]:
    """Return the fills since the last step that changed the whole image, which earlier candidates would not match."""
    fills: list[int] = []
    for number in session.versions.list_lineage(head):
        step = session.versions.get_step(number)
        if step.record.task not in FILL_TASKS:
            fills = []
        elif step.record.altered_share and not step.copied_from:
            fills.append(step.selected_from or number)
    return fills


def find_region(session: EditorSession, head: int, point: Point | None, radius: int = 0) -> Region | None:
    """Return the region within `radius` of `point`. Without a point, return the newest fill's largest region."""
    session.wait_for_step(head)
    fills = list_revisable_fills(session, head)
    for mask in (get_step_mask(session, number) for number in reversed(fills)):
        if point is None or (pixel := mask.find_nearest_pixel(point, radius)):
            area = mask.select_component(None if point is None else pixel)
            break
    else:
        return None
    fills = [number for number in fills if get_step_mask(session, number).contains_mask(area)]
    candidates = [StepOutput(step=session.versions.get_step(fills[0]).parent)]
    for number in fills:
        roles = [role for role in session.versions.get_step(number).outputs if role.startswith("candidate-")]
        candidates += [StepOutput(step=number, role=role) for role in ("result", *roles)]
    return Region(area, fills, candidates)


def describe_candidate(session: EditorSession, output: StepOutput, box: Box) -> str:
    """Return where the candidate's pixels in `box` came from, and its style."""
    record = session.versions.get_step(output.step).record
    index = 0 if output.role == "result" else int(output.role.removeprefix("candidate-")) - 1
    origins = [
        region.describe_origin()
        for region in (record.origins[index].regions if record.origins else [])
        if region.box[0] < box.right
        and region.box[2] > box.left
        and region.box[1] < box.bottom
        and region.box[3] > box.top
    ]
    return ", ".join(filter(None, [*dict.fromkeys(origins), record.chosen_style]))


def describe_region(session: EditorSession, head: int, region: Region) -> dict[str, Any]:
    box, mask, versions = region.area.box, region.area.mask, session.versions
    current = versions.get_pyramid(head).read_box(box)[mask]
    is_selected = (
        np.array_equal(versions.get_pyramid(output.step, output.role).read_box(box)[mask], current)
        for output in region.candidates
    )
    row, column = divmod(int(mask.argmax()), mask.shape[1])
    return {
        "point": (box.left + column + 0.5, box.top + row + 0.5),
        "box": box,
        "pixelCount": int(np.count_nonzero(mask)),
        "candidates": [
            output.model_dump() | {"description": describe_candidate(session, output, box) if index else None}
            for index, output in enumerate(region.candidates)
        ],
        "selected": next((index for index, is_equal in enumerate(is_selected) if is_equal), None),
    }
