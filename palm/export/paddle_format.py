"""A model as a Paddle Inference program."""

from pathlib import Path

from palm.export.contents import Contents
from palm.export.tracing import trace_whole
from palm.inference.engines.graph import GRAPH_FILES, PADDLE_WEIGHTS
from palm.inference.signature import Signature


def write_paddle(contents: Contents, folder: Path) -> Signature:
    program = folder / GRAPH_FILES["paddle"]
    trace_whole(contents, program.with_suffix(""))
    # A pickle, which only fine-tuning would read.
    (folder / f"{PADDLE_WEIGHTS}.info").unlink(missing_ok=True)
    names = [f"fetch_name_{index}" for index in range(sum(map(len, contents.outputs.values())))]
    outputs = contents.output_names(names)
    return Signature("paddle", False, contents.inputs, outputs, contents.switches)
