# tag, in Chinese: named entities by character, from PaddlePALM's tagging files.
backbone:
  pretrained: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
output: ../runs/msra

tasks:
  msra:
    train: ../data/msra_ner/train.tsv
    dev: ../data/msra_ner/dev.tsv
    reader: {text: text_a}
    heads:
      entities: {type: tag, label: label}

trainer:
  steps: 120
  batch_size: 8
  groups:
    - {match: backbone.embeddings.words, frozen: true}  # 96 of its 118 million parameters
