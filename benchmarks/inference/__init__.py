"""Text in, answers out: palm's bundles beside transformers and a plain ONNX export."""
