"""Images for a model, in a form and a size that every provider takes."""

import base64
import io
import re

from PIL import Image, ImageOps

MAX_FILE = 30 << 20
MAX_PIXELS = 64_000_000
_LONGEST_SIDE = 1568
_LARGEST = 550_000  # So that the twenty which a message may have fit in one request.
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)

Prepared = dict[str, str]
"""An image's media `type`, and its content in `base64`."""


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_image(content: bytes) -> bool:
    """By its first bytes, as a name can be wrong."""
    return bool(_SIGNATURE.match(content))


def prepare(content: bytes) -> Prepared | None:
    """The image written anew. None if it is broken or has too many pixels. This blocks."""
    try:
        with Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "GIF", "WEBP"]) as original:
            if original.width * original.height > MAX_PIXELS:
                return None
            ImageOps.exif_transpose(original, in_place=True)
            # These scale well as they are, which spares a copy at full size.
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
        if saved.tell() <= _LARGEST:
            break
    return {"type": f"image/{kind}", "base64": base64.b64encode(saved.getvalue()).decode()}
