# classify on a pair, and pointwise match, side by side: whether one text entails another.
backbone:
  pretrained: cross-encoder/ms-marco-MiniLM-L6-v2  # pretrained on pairs
output: ../runs/rte

tasks:
  rte:
    train: ../data/rte/train.tsv
    dev: ../data/rte/dev.tsv
    reader: {text: text_a, text_pair: text_b}
    heads:
      entailment: {type: classify, label: label, label_smoothing: 0.1}
      fit: {type: match, label: label}

trainer:
  epochs: 2
  batch_size: 16
  learning_rate: 1e-4
  head_start: random  # this encoder already compares the two texts
