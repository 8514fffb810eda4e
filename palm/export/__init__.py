"""From a trained model to a verified bundle: one graph, the tokenizer and a manifest."""
