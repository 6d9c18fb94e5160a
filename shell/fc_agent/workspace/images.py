"""Turns any picture into one that every provider takes. A refused picture would fail every later request too."""

import re
import warnings
import zlib
from base64 import b64decode, b64encode
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import frozen

from fc_core.messages import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Pixels

MAX_FILE_BYTES = 64 * 2**20
_MAX_SIDE = 2000
"""The strictest vendor's limit, which holds once a request has many images."""
_MAX_BYTES = 2 * 2**20
_MAX_PIXELS = 85_000_000
"""Decoding takes up to four bytes for each."""
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "ICO", "AVIF")
"""Pillow knows more, but runs outside programs for some."""
_SIGNATURE = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0{4}|II\*\0|MM\0\*|\0\0\x01\0[^\0]\0"
    rb"|....ftyp(avi[fs]|hei[cx]|mif1)",
    re.DOTALL,
)
_ORIENTATION = 0x0112
_TOO_MANY_PIXELS = f"has over {_MAX_PIXELS // 10**6} million pixels. Scale it down or crop it first."


class UnusableImage(ValueError):
    """Its message names the image, and says what to do."""


@frozen
class Fitted:
    image: Image
    size: tuple[int, int]
    original_size: tuple[int, int]


def looks_like_image(head: bytes) -> bool:
    """The NUL tells it from a text that begins with the same letters."""
    return _SIGNATURE.match(head) is not None and b"\0" in head


def load_image(path: Path) -> Image:
    try:
        with path.open("rb") as file:
            return fit(file.read(MAX_FILE_BYTES + 1), str(path)).image
    except OSError as error:
        raise UnusableImage(f"Cannot read the image {path}: {error.strerror}. Check the path.") from None


def refit(image: Image, name: str) -> Image:
    try:
        data = b64decode("".join(image.data.split()), validate=True)
    except (ValueError, TypeError):
        raise UnusableImage(f"{name} is not in base64. Give the file's bytes in base64, with no prefix.") from None
    return fit(data, name).image


def fit(data: bytes, name: str) -> Fitted:
    """Blocks. An upright PNG or JPEG that is small enough keeps its bytes, so fitting twice changes nothing."""
    from PIL import Image as pillow
    from PIL import UnidentifiedImageError

    if len(data) > MAX_FILE_BYTES:
        raise UnusableImage(f"{name} is over {MAX_FILE_BYTES >> 20} MB. Scale it down or crop it first.")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # About odd metadata, and sizes that are checked here.
    pillow.init()
    data = _without_broken_metadata(data)
    try:
        with pillow.open(BytesIO(data), formats=[each for each in _FORMATS if each in pillow.OPEN]) as pixels:
            return _fitted(pixels, data)
    except pillow.DecompressionBombError:
        raise UnusableImage(f"{name} {_TOO_MANY_PIXELS}") from None
    except UnidentifiedImageError:
        raise UnusableImage(
            f"{name} is damaged, or is not an image in one of these formats: {', '.join(_FORMATS)}. Save it as a PNG."
        ) from None
    except Exception as error:  # Pillow's decoders raise all sorts.
        raise UnusableImage(f"{name} is a damaged image ({error}). Save or download it again.") from None


def _without_broken_metadata(data: bytes) -> bytes:
    """Browsers pass over an optional chunk of a PNG whose checksum is wrong. Pillow refuses the whole picture."""
    if not data.startswith(b"\x89PNG"):
        return data
    kept, start = [data[:8]], 8
    while (kind := data[start + 4 : start + 8]).isalpha() and kind != b"IDAT":
        end = start + 12 + int.from_bytes(data[start : start + 4])
        if kind[:1].isupper() or zlib.crc32(data[start + 4 : end - 4]).to_bytes(4) == data[end - 4 : end]:
            kept.append(data[start:end])
        start = end
    return b"".join([*kept, data[start:]])


def _fitted(pixels: "Pixels", data: bytes) -> Fitted:
    from PIL import Image as pillow
    from PIL import ImageOps

    size, kind = pixels.size, pixels.format
    pixels.draft(None, (_MAX_SIDE, _MAX_SIDE))  # A JPEG can be decoded at a fraction of its size.
    if pixels.width * pixels.height > _MAX_PIXELS:
        raise pillow.DecompressionBombError
    pixels.load()
    is_plain = pixels.mode in ("RGB", "RGBA", "L", "P") and not getattr(pixels, "is_animated", False)
    is_small = max(size) <= _MAX_SIDE and len(data) <= _MAX_BYTES
    orientation = pixels.getexif().get(_ORIENTATION, 1)
    if kind in ("PNG", "JPEG") and is_plain and is_small and orientation == 1:
        return Fitted(_image(kind, data), size, size)
    ImageOps.exif_transpose(pixels, in_place=True)
    pixels = _in_plain_colours(pixels)
    pixels.thumbnail((_MAX_SIDE, _MAX_SIDE))
    image = _encoded(pixels, is_photo=kind in ("JPEG", "MPO"))
    return Fitted(image, pixels.size, (size[1], size[0]) if orientation in (5, 6, 7, 8) else size)


def _in_plain_colours(pixels: "Pixels") -> "Pixels":
    if pixels.mode.startswith("I;16"):  # Converting would clip it to white.
        pixels = pixels.convert("I").point(lambda value: value / 257)
    mode = "RGBA" if pixels.has_transparency_data else "L" if pixels.mode in ("1", "L", "I", "F") else "RGB"
    plain = pixels if pixels.mode == mode else pixels.convert(mode)
    plain.info = {}
    return plain


def _encoded(pixels: "Pixels", *, is_photo: bool) -> Image:
    """PNG keeps text sharp, so it is tried first. Shrinks `pixels` further if even a JPEG is too large."""
    from PIL import Image as pillow

    kind = "JPEG" if is_photo else "PNG"
    while True:
        flat = pixels
        if kind == "JPEG" and pixels.mode == "RGBA":
            flat = pillow.new("RGB", pixels.size, "white")
            flat.paste(pixels, mask=pixels)
        flat.save(buffer := BytesIO(), kind, quality=85)
        if buffer.tell() <= _MAX_BYTES:
            return _image(kind, buffer.getvalue())
        if kind == "JPEG":
            pixels.thumbnail((max(pixels.size) * 3 // 4,) * 2)
        kind = "JPEG"


def _image(kind: str, data: bytes) -> Image:
    return Image(f"image/{kind.lower()}", b64encode(data).decode())
