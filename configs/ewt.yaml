# tag, with plain tags: parts of speech from CoNLL-U. The treebank's dev file is the training data.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/ewt

tasks:
  ewt:
    train: ../data/ud_english_ewt/en_ewt-ud-dev.conllu
    dev: ../data/ud_english_ewt/en_ewt-ud-test.conllu
    reader: {text: tokens}
    heads:
      upos: {type: tag, label: upos}

trainer:
  epochs: 1
  batch_size: 16
