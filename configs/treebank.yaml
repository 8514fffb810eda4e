# parse, with parts of speech on the same pass. The treebank's dev file is the training data.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/treebank

tasks:
  atis:
    train: ../data/ud_english_atis/en_atis-ud-dev.conllu
    test: ../data/ud_english_atis/en_atis-ud-test.conllu
    heads:
      tree: {type: parse}
      upos: {type: tag, label: upos}
