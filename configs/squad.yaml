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
  steps: 200  # about half an epoch
  batch_size: 12
