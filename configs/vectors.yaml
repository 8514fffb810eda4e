# embed: a vector for each sentence, from pairs scored 0 to 5 for how alike they are.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/vectors-stsb

tasks:
  stsb:
    train: ../data/stsb/train.tsv
    dev: ../data/stsb/dev.tsv
    reader: {text: text_a, text_pair: text_b}
    heads:
      meaning: {type: embed, label: label}
