# tag, with a CRF: rare named entities in social media, from CoNLL files.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/wnut17

tasks:
  wnut17:
    train: ../data/wnut17/wnut17train.conll
    dev: ../data/wnut17/emerging.dev.conll
    reader: {text: tokens}
    heads:
      entities: {type: tag, label: tags, crf: true}

trainer:
  epochs: 2
  batch_size: 16
