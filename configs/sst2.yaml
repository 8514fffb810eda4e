# classify, on one text: the sentiment of film reviews.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/sst2

tasks:
  sst2:
    train: ../data/sst2/train.tsv
    dev: ../data/sst2/dev.tsv
    reader: {text: text_a}
    heads:
      sentiment: {type: classify, label: label}

trainer:
  epochs: 2
  learning_rate: 1e-4
