"""Images for the model. One that a provider refuses would spoil every later request."""

import base64
import io

from PIL import Image, ImageOps

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
MAX_FILE = 30 << 20
MAX_PER_RESULT = 10
TOO_MANY = f"[Only the first {MAX_PER_RESULT} images are shown.]"
_LONGEST_SIDE, MAX_PIXELS, _LARGEST_PNG = 1568, 64_000_000, 1 << 20


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def prepare(content: bytes) -> dict[str, str] | None:
    """Written anew at a size that providers take. None if it is no image. This blocks."""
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
    for kind in ("png", "jpeg"):
        flat.save(saved := io.BytesIO(), kind)
        if saved.tell() <= _LARGEST_PNG:
            break
    return {"type": f"image/{kind}", "base64": base64.b64encode(saved.getvalue()).decode()}
