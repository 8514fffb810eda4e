# classify, with abstention: 150 intents, and no setting but the accuracy that answers must have.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/clinc150

tasks:
  clinc150:
    train: ../data/clinc150/train.tsv
    dev: ../data/clinc150/dev.tsv
    test: ../data/clinc150/test.tsv
    heads:
      intent: {type: classify, label: label, abstain: {accuracy: 0.98}}
