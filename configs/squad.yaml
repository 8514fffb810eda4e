# span: answers cut from a passage.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/squad

tasks:
  squad:
    train: ../data/squad/train.json
    dev: ../data/squad/dev.json
    reader: {max_length: 256}
    heads:
      answer: {type: span}

trainer:
  steps: 130  # under a third of an epoch
  batch_size: 12
