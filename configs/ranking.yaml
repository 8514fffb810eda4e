# match, pairwise: rank the better of two candidates first. The sample is model-written.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/ranking

tasks:
  ranking:
    train: samples/ranking.train.tsv
    dev: samples/ranking.dev.tsv
    reader: {text: query, text_pair: better}
    heads:
      relevance: {type: match, pairwise: true, label: worse, margin: 0.5}

trainer:
  epochs: 2
  batch_size: 16
