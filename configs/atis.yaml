# Intents and slots of flight requests: two heads on one pass of the encoder.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/atis

tasks:
  atis:
    train: ../data/atis/joint/train.jsonl
    dev: ../data/atis/joint/dev.jsonl
    test: ../data/atis/joint/test.jsonl
    reader: {text: tokens}
    heads:
      intent: {type: classify, label: intent}
      slots: {type: tag, label: slots}

trainer:
  epochs: 5
  batch_size: 32
  learning_rate: 2e-4
  head_learning_rate: 2e-3
