"""Fills a mask from references first, then from repeats, and leaves the rest to a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..engine.image_buffer import BinaryMask, ImageBuffer
from ..masks import merge_masks
from .references import (
    Reference,
    RegisteredReference,
    plan_reference_regions,
    register_reference,
    trace_drawing,
    transfer_references,
)
from .registration import MaskedImage
from .repeat_search import Motif, Point
from .repeats import RepeatPlan, plan_repeats, select_motifs, transfer_repeats
from .transfer import Transfer, TransferTarget

# Fills a mask of the buffer in place, following a sketch.
Generate = Callable[[BinaryMask, BinaryMask | None], object]


@dataclass
class EvidenceFill:
    """Registration and search run once, however many variants are filled. Masked pixels influence no result."""

    buffer: ImageBuffer
    mask: BinaryMask
    references: Sequence[Reference] = ()
    repeats: str = "off"  # Or auto, or search.
    repeat_points: Sequence[Point] = ()
    sketch: BinaryMask | None = None
    excluded_mask: BinaryMask | None = None  # Neither context nor a source.
    directed_mask: BinaryMask | None = None  # Where the user has specified the fill, other than by the sketch.
    repeat_plan: RepeatPlan | None = field(default=None, init=False)

    @cached_property
    def intact_mask(self) -> BinaryMask:
        return ~(self.mask if self.excluded_mask is None else self.mask | self.excluded_mask)

    @cached_property
    def image(self) -> MaskedImage:
        return MaskedImage(self.buffer, self.intact_mask)

    @cached_property
    def registered(self) -> list[RegisteredReference]:
        if not (self.references and self.mask.any()):
            return []
        windows = [region.window for region in plan_reference_regions(self.mask, self.intact_mask)]
        return [register_reference(self.image, reference, windows) for reference in self.references]

    @cached_property
    def drawn_strokes(self) -> dict[str, BinaryMask]:
        """The strokes of each line drawing inside the mask, by its name."""
        return {x.name: trace_drawing(self.image, x, self.mask) for x in self.registered if x.kind == "drawing"}

    @cached_property
    def searched_motifs(self) -> list[Motif]:
        return select_motifs(self.mask, self.repeats, merge_masks(self.sketch, self.directed_mask))

    def fill_variant(self, generate: Generate, variant: int = 0) -> list[Transfer]:
        """Fill `buffer` in place. The last call of `generate` is for exactly the pixels that were not transferred."""
        sketch = merge_masks(self.sketch, *self.drawn_strokes.values())
        if not (self.references or self.repeat_points or self.searched_motifs):
            generate(self.mask, sketch)
            return []
        photographs = [reference for reference in self.registered if reference.kind != "drawing"]
        if needs_model_colors := any(reference.kind == "monochrome" for reference in photographs):
            generate(self.mask, sketch)
        target = TransferTarget(self.image, self.mask)
        transfers = list(transfer_references(target, photographs, needs_model_colors))
        if self.repeat_plan is None:
            directed_mask = merge_masks(sketch, self.directed_mask)
            self.repeat_plan = plan_repeats(
                self.image, target.remaining_mask, self.repeats, self.repeat_points, directed_mask
            )
        transfers += transfer_repeats(target, self.image, self.repeat_plan, variant)
        generate(target.remaining_mask, sketch)
        return transfers
