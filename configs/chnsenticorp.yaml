# classify, in Chinese: the sentiment of reviews.
backbone:
  pretrained: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
output: ../runs/chnsenticorp

tasks:
  chnsenticorp:
    train: ../data/chnsenticorp/train.tsv
    dev: ../data/chnsenticorp/dev.tsv
    reader: {text: text_a, max_length: 64}
    heads:
      sentiment: {type: classify, label: label}

trainer:
  steps: 70
  batch_size: 16
  learning_rate: 1e-4
  groups:
    - {match: backbone.embeddings.words, frozen: true}  # 96 of its 118 million parameters
