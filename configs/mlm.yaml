# mlm: continued pretraining on your own text, from the checkpoint's MLM head.
backbone:
  pretrained: google/bert_uncased_L-2_H-128_A-2
output: ../runs/mlm

tasks:
  mlm:
    train: ../data/atis/intent/train.tsv
    dev: ../data/atis/intent/dev.tsv
    reader: {text: text_a}
    heads:
      words: {type: mlm}

trainer:
  epochs: 2
