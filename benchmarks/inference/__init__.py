"""Text in, answers out: palm's bundles beside transformers and a plain ONNX export."""

import os

# The peers import ONNX Runtime themselves, which would report home.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
