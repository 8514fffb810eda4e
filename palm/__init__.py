"""Multi-task NLP training on PaddlePaddle: one encoder, many heads, one model to serve."""
