# regress: how alike two sentences are, from 0 to 5.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/stsb

tasks:
  stsb:
    train: ../data/stsb/train.tsv
    dev: ../data/stsb/dev.tsv
    reader: {text: text_a, text_pair: text_b}
    heads:
      similarity: {type: regress, label: label}

trainer:
  epochs: 1
  learning_rate: 1e-4
