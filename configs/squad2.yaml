# span, where half of the questions have no answer.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/squad2

tasks:
  squad2:
    train: ../data/squad2/train.json
    dev: ../data/squad2/dev.json
    reader: {max_length: 256}
    heads:
      answer: {type: span}

trainer:
  steps: 150
  batch_size: 12
