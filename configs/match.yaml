# match, pointwise: whether two texts belong together.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/match

tasks:
  rte:
    train: ../data/rte/train.tsv
    dev: ../data/rte/dev.tsv
    reader: {text: text_a, text_pair: text_b}
    heads:
      entailment: {type: match, label: label}

trainer:
  epochs: 1
  batch_size: 16
  learning_rate: 1e-4
