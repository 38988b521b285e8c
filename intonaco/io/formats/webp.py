"""WebP. Results are lossless."""

from pathlib import Path
from typing import BinaryIO

import pyvips
from PIL import Image

from ..corruption import check_webp_stream, find_webp_chunks
from ..exif import Exif
from ..managed_image import ColorManagedImage, Raster, check_pixel_count, create_stack_error
from ..metadata import Metadata

IMAGE_CHUNKS = (b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ANIM", b"ANMF")


def read_file(file: BinaryIO, name: str, max_pixels: int) -> Raster:
    data = file.read()
    image = pyvips.Image.webpload_buffer(data, access="sequential", fail_on="error")
    check_pixel_count(name, image.width, image.height, max_pixels)
    if image.get_n_pages() > 1:
        raise create_stack_error(name, image.get_n_pages(), "frames")
    check_webp_stream(data)
    chunks = {key: data[chunk] for key, chunk in find_webp_chunks(data).items() if key not in IMAGE_CHUNKS}
    metadata = Metadata(profile=chunks.pop(b"ICCP", None), xmp=chunks.pop(b"XMP ", None))
    if b"EXIF" in chunks:
        metadata.exif = Exif.from_block(chunks.pop(b"EXIF"))
    metadata.omissions += [f"the WebP chunk {key.decode('latin-1')}" for key in chunks]
    return Raster(image.numpy().reshape(image.height, image.width, -1), metadata)


def write_file(image: ColorManagedImage, metadata: Metadata, path: Path) -> None:
    pixels = image.get_straight_pixels(image.pixels)
    blocks = {"icc_profile": metadata.profile or b"", "xmp": metadata.xmp or b"", "exif": metadata.exif.encode_block()}
    converted = Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0])
    converted.save(path, "webp", lossless=True, exact=True, method=2, **blocks)
