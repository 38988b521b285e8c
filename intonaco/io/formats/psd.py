"""Photoshop's PSD and PSB. psd-tools codes the structures; the samples never pass through 8 bits."""

import struct
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from psd_tools import PSDImage
from psd_tools.api.utils import get_transparency_index, has_transparency
from psd_tools.constants import BlendMode, ChannelID, Clipping, ColorMode, Compression, Tag
from psd_tools.psd import PSD, layer_and_mask
from psd_tools.psd.header import FileHeader
from psd_tools.psd.image_data import ImageData
from psd_tools.psd.image_resources import ImageResource, ImageResources
from psd_tools.psd.tagged_blocks import TaggedBlock, TaggedBlocks

from ...pipelines.engine.image_buffer import quantize_pixels
from ...pipelines.errors import IntonacoError
from .. import photoshop
from ..layers import INPUT_LAYER_NAMES, iterate_layers, normalize_layer_name
from ..managed_image import ColorManagedImage, Layer, Raster, check_pixel_count
from ..metadata import INCH, UNASSOCIATED_ALPHA, UNSPECIFIED, Metadata, Resolution

MODES = {1: ColorMode.GRAYSCALE, 3: ColorMode.RGB, 4: ColorMode.CMYK}
COLOR_COUNTS = {mode: count for count, mode in MODES.items()}
CHANNEL_RESOURCES = (1006, 1007, 1045, 1053, 1077)  # The names, colors and ids of the extra channels.
ALPHA_IDENTIFIERS, HEADER_LENGTH = 1053, 26


def open_document(file: BinaryIO, name: str, max_pixels: int) -> PSDImage:
    file.seek(0)
    header = FileHeader.read(file)
    check_pixel_count(name, header.width, header.height, max_pixels)
    if header.color_mode not in COLOR_COUNTS or header.depth not in (8, 16):
        raise IntonacoError(
            f"{name} is not 8- or 16-bit gray, RGB or CMYK ({header.color_mode.name}, {header.depth} bits)."
        )
    file.seek(0)
    return PSDImage.open(file, max_alloc_bytes=2**62)


def list_layer_names(file: BinaryIO) -> list[str]:
    return [normalize_layer_name(layer.name) for layer in PSDImage.open(file).descendants()]


def is_plain_layer(layer: Any) -> bool:
    return bool(layer.kind == "pixel" and not (layer.has_mask() or layer.has_effects() or layer.has_vector_mask()))


def decode_layer(document: PSDImage, layer: Any) -> NDArray[Any]:
    """Return the colors and the alpha of a plain layer, at the size of the document."""
    color_count, dtype = COLOR_COUNTS[document.color_mode], np.dtype(f"u{document.depth // 8}")
    pixels = np.zeros((document.height, document.width, color_count + 1), dtype)
    window = pixels[max(0, layer.top) : max(0, layer.bottom), max(0, layer.left) : max(0, layer.right)]
    window[..., -1] = np.iinfo(dtype).max
    for info, channel in zip(layer.low_level.channel_info, layer._channels, strict=True):
        if window.size and -1 <= info.id < color_count:
            data = channel.get_data(layer.width, layer.height, document.depth, document.version)
            plane = np.frombuffer(data, dtype.newbyteorder(">")).reshape(layer.height, layer.width)
            window[..., info.id] = plane[max(0, -layer.top) :, max(0, -layer.left) :][: len(window), : window.shape[1]]
    return pixels


def render_layers(document: PSDImage, group: Any, **options: Any) -> NDArray[Any]:
    from psd_tools.composite import composite

    color, _, alpha = composite(group, viewport=(0, 0, document.width, document.height), **options)
    color = np.broadcast_to(color, (*alpha.shape[:2], COLOR_COUNTS[document.color_mode]))
    return quantize_pixels(np.dstack([color, alpha]), np.dtype(f"u{document.depth // 8}"))


def read_metadata(file: BinaryIO) -> Metadata:
    file.seek(HEADER_LENGTH)
    file.seek(int.from_bytes(file.read(4)), 1)
    metadata, resources = Metadata(), photoshop.parse_resources(file.read(int.from_bytes(file.read(4))))
    metadata.add_resources(resources)
    if photoshop.RESOLUTION_RESOURCE in resources:
        x, y = struct.unpack(">I4xI4x", resources[photoshop.RESOLUTION_RESOURCE][1])
        metadata.resolution = Resolution(Fraction(x, 65536), Fraction(y, 65536), INCH) if x and y else None
    return metadata


def create_raster(document: PSDImage, pixels: NDArray[Any], metadata: Metadata) -> Raster:
    color_count = COLOR_COUNTS[document.color_mode]
    if color_count == 4:  # Photoshop stores 0 for full ink.
        np.invert(pixels[..., :4], out=pixels[..., :4])
    return Raster(pixels, metadata, color_count)


def read_layer(file: BinaryIO, name: str, max_pixels: int, layer_name: str) -> Raster | None:
    document = open_document(file, name, max_pixels)
    layers = [layer for layer in document.descendants() if normalize_layer_name(layer.name) == layer_name]
    if len(layers) > 1:
        raise IntonacoError(f"{name} has {len(layers)} layers named {layer_name}; merge or rename them.")
    if not layers:
        return None
    [layer] = layers
    if is_plain_layer(layer):
        pixels = decode_layer(document, layer)
    else:
        layer.visible, layer.opacity, layer.blend_mode = True, 255, BlendMode.NORMAL
        pixels = render_layers(document, layer, layer_filter=lambda child: child.visible)
    return create_raster(document, pixels, Metadata(profile=read_metadata(file).profile))


def read_file(file: BinaryIO, name: str, max_pixels: int) -> Raster:
    """Return the composite of the visible layers, except those that are inputs."""
    document, metadata = open_document(file, name, max_pixels), read_metadata(file)
    color_count, header = COLOR_COUNTS[document.color_mode], document.low_level.header
    data = document.low_level.image_data.get_data(header, split=False)
    planes = list(np.frombuffer(data, f">u{document.depth // 8}").reshape(-1, header.height, header.width))  # type: ignore[arg-type]
    alpha = (
        planes.pop(max(color_count, get_transparency_index(document)))
        if has_transparency(document) and len(planes) > color_count
        else None
    )

    def is_image_layer(layer: Any) -> bool:
        is_included = layer.visible and normalize_layer_name(layer.name) not in INPUT_LAYER_NAMES
        return bool(is_included and (layer.parent is document or is_image_layer(layer.parent)))

    visible = [layer for layer in document.descendants() if layer.is_visible()]
    layers = list(filter(is_image_layer, visible))
    # The stored composite includes visible input layers, and is blended with white where it is transparent.
    is_translucent = alpha is not None and alpha.min() < 2**document.depth - 1
    if layers and (len(layers) < len(visible) or is_translucent or not document.has_preview()):
        if len(layers) == 1 and is_plain_layer(layers[0]) and layers[0].opacity == layers[0].fill_opacity == 255:
            rendered = decode_layer(document, layers[0])
        else:
            rendered = render_layers(document, document, layer_filter=is_image_layer)
        *planes[:color_count], alpha = np.moveaxis(rendered, 2, 0)
    alphas = [] if alpha is None or alpha.min() == 2**document.depth - 1 else [alpha]
    metadata.extra_samples = (UNASSOCIATED_ALPHA,) * len(alphas) + (UNSPECIFIED,) * (len(planes) - color_count)
    if has_transparency(document) or alphas:
        metadata.resources = {key: value for key, value in metadata.resources.items() if key not in CHANNEL_RESOURCES}
    planes[color_count:color_count] = alphas
    return create_raster(document, np.stack(planes, 2, dtype=f"u{document.depth // 8}"), metadata)


def get_planes(image: ColorManagedImage, pixels: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the colors and any unassociated alpha of `pixels`, as Photoshop stores them."""
    planes = np.moveaxis(pixels, 2, 0)
    return [~plane if index < 4 == image.color_count else plane for index, plane in enumerate(planes)]


def encode_plane(plane: NDArray[Any]) -> bytes:
    return plane.astype(plane.dtype.newbyteorder(">")).tobytes()


def encode_layer(image: ColorManagedImage, layer: Layer, is_clipped: bool, header: FileHeader) -> tuple[Any, Any]:
    height, width = layer.pixels.shape[:2]
    bounds = {"top": layer.top, "left": layer.left, "bottom": layer.top + height, "right": layer.left + width}
    record = layer_and_mask.LayerRecord(**bounds, name=layer.name, clipping=Clipping(is_clipped))
    record.flags.visible = layer.is_visible
    opaque = layer.pixels.dtype.type(2**header.depth - 1)
    planes = dict(
        zip((*range(image.color_count), ChannelID.TRANSPARENCY_MASK), get_planes(image, layer.pixels), strict=False)
    )
    planes.setdefault(ChannelID.TRANSPARENCY_MASK, np.broadcast_to(opaque, (height, width)))
    if layer.mask is not None:
        planes[ChannelID.USER_LAYER_MASK] = layer.mask * opaque
        record.mask_data = layer_and_mask.MaskData(**bounds, background_color=0)
    channels = layer_and_mask.ChannelDataList()
    for key, plane in planes.items():
        # Noise makes 16-bit colors incompressible by RLE.
        channel = layer_and_mask.ChannelData(Compression.RAW if key >= 0 and header.depth == 16 else Compression.RLE)
        channel.set_data(encode_plane(plane), width, height, header.depth, header.version)
        channels.append(channel)
        record.channel_info.append(layer_and_mask.ChannelInfo(ChannelID(key), len(channel.data) + 2))
    return record, channels


def encode_resources(metadata: Metadata) -> ImageResources:
    blobs = {
        photoshop.IPTC_RESOURCE: metadata.iptc,
        photoshop.ICC_RESOURCE: metadata.profile,
        photoshop.XMP_RESOURCE: metadata.xmp,
        photoshop.EXIF_RESOURCE: metadata.exif.encode_block(),
    }
    if metadata.pixels_per_meter and max(metadata.pixels_per_meter) * 0.0254 < 2**16:
        x, y = (round(value * 0.0254 * 65536) for value in metadata.pixels_per_meter)
        blobs[photoshop.RESOLUTION_RESOURCE] = struct.pack(">IHHIHH", x, 1, 1, y, 1, 1)
    resources = metadata.resources | {key: (b"", blob) for key, blob in blobs.items() if blob}
    items = [
        (key, ImageResource(key=key, name=name.decode("macroman"), data=data))
        for key, (name, data) in sorted(resources.items())
    ]
    return ImageResources(items)  # type: ignore[arg-type]


def write_file(image: ColorManagedImage, metadata: Metadata, path: Path) -> None:
    planes = get_planes(image, image.get_straight_pixels(image.pixels))
    if image.alpha is not None and image.color_count < 4:  # The stored composite is blended with white.
        opacity, white = image.alpha / np.float32(image.max_alpha), np.float32(image.max_alpha)
        planes[:-1] = [np.rint(plane * opacity + white * (1 - opacity)).astype(plane.dtype) for plane in planes[:-1]]
    planes += [image.pixels[..., i] for i in range(image.color_count, image.pixels.shape[2]) if i != image.alpha_index]
    header = FileHeader(
        version=2 if path.suffix.lower() == ".psb" else 1,
        channels=len(planes),
        height=image.size[0],
        width=image.size[1],
        depth=8 * image.pixels.itemsize,
        color_mode=MODES[image.color_count],
    )
    records, channels = zip(*(encode_layer(image, *item, header) for item in iterate_layers(image)), strict=True)
    count = len(records) if image.alpha is None else -len(records)  # Negative if the first extra channel is alpha.
    contents = (count, layer_and_mask.LayerRecords(records), layer_and_mask.ChannelImageData(channels))
    info, blocks = layer_and_mask.LayerInfo(*contents), TaggedBlocks()
    if header.depth == 16:  # Photoshop expects the layers of a 16-bit document in this block.
        block: Any = layer_and_mask.LayerInfoBlock(*contents)
        blocks[Tag.LAYER_16] = TaggedBlock(key=Tag.LAYER_16, data=block)
        info = layer_and_mask.LayerInfo()
        if image.alpha is not None:
            blocks[Tag.SAVING_MERGED_TRANSPARENCY16] = TaggedBlock(key=Tag.SAVING_MERGED_TRANSPARENCY16)
    if image.alpha is None and image.extra_samples and ALPHA_IDENTIFIERS not in metadata.resources:
        identifiers = np.arange(1, len(image.extra_samples) + 1, dtype=">u4")  # An id of 0 would mean transparency.
        metadata.resources[ALPHA_IDENTIFIERS] = (b"", identifiers.tobytes())
    section = layer_and_mask.LayerAndMaskInformation(info, layer_and_mask.GlobalLayerMaskInfo(), blocks)
    document = PSD(header, image_resources=encode_resources(metadata), layer_and_mask_information=section)
    document.image_data = ImageData(Compression.RAW, b"")
    with path.open("wb") as file:
        document.write(file)
        file.writelines(map(encode_plane, planes))  # One at a time, to save memory.
