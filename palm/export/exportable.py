"""Whether an export can work at all, known before anything is trained or traced."""

from palm.errors import PalmError, require_extra, suggest

FORMATS = ("paddle", "onnx", "transformers")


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
        require_extra("export", "An export to ONNX", "onnx", "onnxruntime")
