"""Whether an export can work at all, known before anything is trained or traced."""

import sys
from importlib.util import find_spec

from palm.errors import PalmError, require_extra, suggest

FORMATS = ("paddle", "onnx")


def check_exportable(format: str, int8: bool) -> None:
    """Refuse an export that could only fail. It is quick, and imports no Paddle."""
    if format not in FORMATS:
        raise PalmError(
            f"There is no format {format!r}. {suggest(format, FORMATS, noun='formats')}"
        )
    if int8 and format != "onnx":
        raise PalmError(
            "int8 needs the ONNX format: pass --format onnx, or write `format: onnx` in the job."
        )
    if format == "onnx":
        if sys.version_info >= (3, 13) and find_spec("paddle2onnx") is None:
            raise PalmError(
                "An export to ONNX needs paddle2onnx, which has no build for this Python. Export "
                "under Python 3.10 to 3.12; the bundle then runs under this one too."
            )
        require_extra("export", "An export to ONNX", "paddle2onnx", "onnx", "onnxruntime")
