"""How much of a bundle's time is spent in matrix products, by ONNX Runtime's own profiler."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime

import palm
from benchmarks.inference.sides import BATCH_SIZE, batched
from palm.data.row import Row, Source


def product_share(bundle: Path, texts: Sequence[str]) -> float:
    """Of the graph's time on one thread, in batches of texts of like length."""
    reader = next(iter(palm.load(bundle).codecs.values())).reader
    rows = [Row({"text": text}, Source("texts"), 0) for text in sorted(texts, key=len)]
    with TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.enable_profiling = 1, True
        options.profile_file_prefix = str(Path(scratch, "profile"))
        session = onnxruntime.InferenceSession(bundle / "model.onnx", options)
        for batch in batched([one.windows[0] for one in reader.encode(rows)], BATCH_SIZE):
            inputs = reader.pad(batch)
            session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})
        events = json.loads(Path(session.end_profiling()).read_text())
    nodes = [(one["args"]["op_name"], one["dur"]) for one in events if one["cat"] == "Node"]
    products = sum(time for name, time in nodes if "MatMul" in name or name == "Gemm")
    return products / sum(time for _, time in nodes)
