# extract: people, places and organisations in news, and who works for or lives in which.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/relations

tasks:
  conll04:
    train: ../data/conll04/train.jsonl
    dev: ../data/conll04/dev.jsonl
    test: ../data/conll04/test.jsonl
    heads:
      facts: {type: extract, label: entities, relations: relations}
