# tag, in Chinese: named entities by character, from PaddlePALM's tagging files.
backbone:
  pretrained: google-bert/bert-base-multilingual-cased
output: ../runs/msra

tasks:
  msra:
    train: ../data/msra_ner/train.tsv
    dev: ../data/msra_ner/dev.tsv
    reader: {text: text_a}
    heads:
      entities: {type: tag, label: label}

trainer:
  steps: 70
  batch_size: 8
  groups:
    - {match: backbone.embeddings.words, frozen: true}  # 92 of its 177 million parameters
