# A plug-in backbone, head and reader beside built-in ones. It needs no download.
# The sample is model-written, from templates, so its scores say nothing about real text.
backbone:
  type: ../backbones/bilstm.py:BiLSTM
  tokenizer: samples/plugins/vocab.txt
  hidden_size: 64
output: ../runs/plugins

tasks:
  reviews:
    train: samples/plugins/reviews.train.tsv
    dev: samples/plugins/reviews.dev.tsv
    heads:
      stars: {type: ../heads/ordinal.py:Ordinal, label: stars}
      topic: {type: classify, label: topic}
  diaries:
    train: samples/plugins/diaries.train
    dev: samples/plugins/diaries.dev
    reader: {type: ../readers/brat.py:Brat}
    batch_size: 1
    heads:
      entities: {type: tag, label: entities}

trainer:
  epochs: 12
  batch_size: 16
  learning_rate: 1e-2
  head_learning_rate: 2e-2
