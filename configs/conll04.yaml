# tag, from character spans: people, places and organisations in news, each with a score.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/conll04

tasks:
  conll04:
    train: ../data/conll04/train.jsonl
    dev: ../data/conll04/dev.jsonl
    test: ../data/conll04/test.jsonl
    heads:
      entities: {type: tag, label: entities}
