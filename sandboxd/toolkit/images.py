"""Images for a model, in a form and a size that every provider takes."""

import base64
import io
import re

from PIL import Image, ImageOps

MAX_FILE = 30 << 20
MAX_PIXELS = 64_000_000
_LONGEST_SIDE = 1568
_MAX_PREPARED_BYTES = 550_000  # A message may have twenty images, which must fit in one request.
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)

Prepared = dict[str, str]
"""An image's media `type`, and its content in `base64`."""


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_image(content: bytes) -> bool:
    """Return whether a file's first bytes are those of an image. Its name could be wrong."""
    return bool(_SIGNATURE.match(content))


def prepare(content: bytes) -> Prepared | None:
    """Return the image scaled down and encoded again, or None if it is broken or too large.

    This blocks, so call it on a thread.
    """
    try:
        with Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "GIF", "WEBP"]) as original:
            if original.width * original.height > MAX_PIXELS:
                return None
            ImageOps.exif_transpose(original, in_place=True)
            # These modes scale well without conversion, which spares a copy at full size.
            image = original if original.mode in ("RGB", "RGBA", "L") else original.convert("RGBA")
            if "transparency" in image.info:
                image = image.convert("RGBA")
            image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            image = image.convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    for kind, options in (("png", {}), ("jpeg", {"quality": 80}), ("jpeg", {"quality": 40})):
        flat.save(saved := io.BytesIO(), kind, **options)
        if saved.tell() <= _MAX_PREPARED_BYTES:
            break
    return {"type": f"image/{kind}", "base64": base64.b64encode(saved.getvalue()).decode()}
