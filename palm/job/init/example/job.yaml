# One encoder for three heads. The data is a small model-written sample, made from templates, so
# its scores show that the machinery works and say nothing about quality on real text.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2  # a hub id or a folder
output: run

tasks:
  requests:  # two heads on one pass of the encoder
    train: requests.train.jsonl
    dev: requests.dev.jsonl
    test: requests.test.jsonl
    reader: {text: tokens}
    heads:
      intent: {type: classify, label: intent}
      slots: {type: tag, label: slots}
  feedback:  # another data set on the same encoder
    train: feedback.train.tsv
    dev: feedback.dev.tsv
    test: feedback.test.tsv
    reader: {text: text}
    heads:
      sentiment: {type: classify, label: label}
