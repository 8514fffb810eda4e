# multilabel: any number of 28 emotions in a comment.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/goemotions

tasks:
  goemotions:
    train: ../data/goemotions/train.tsv
    dev: ../data/goemotions/dev.tsv
    reader: {text: text_a}
    heads:
      emotions: {type: multilabel, label: label, threshold: 0.3}

trainer:
  epochs: 1
  head_learning_rate: 5e-3
