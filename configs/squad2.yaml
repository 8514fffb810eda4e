# span, where half of the questions have no answer: a SQuAD 1 model learns to abstain.
backbone:
  pretrained: distilbert/distilbert-base-cased-distilled-squad
output: ../runs/squad2

tasks:
  squad2:
    train: ../data/squad2/train.json
    dev: ../data/squad2/dev.json
    heads:
      answer: {type: span, init_from: distilbert/distilbert-base-cased-distilled-squad}

trainer:
  steps: 60
  batch_size: 8
  learning_rate: 5e-5
  head_learning_rate: 5e-5
  groups:
    - {match: [backbone.embeddings, "backbone.layers.[0-2]"], frozen: true}
