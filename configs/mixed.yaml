# Two data sets and three heads on one encoder. SST-2 gets 0.6 updates for each one of ATIS.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/mixed

tasks:
  atis:
    train: ../data/atis/joint/train.jsonl
    dev: ../data/atis/joint/dev.jsonl
    test: ../data/atis/joint/test.jsonl
    reader: {text: tokens}
    private_layers: 0  # the whole encoder is shared
    heads:
      intent: {type: classify, label: intent}
      slots: {type: tag, label: slots}
  sst2:
    train: ../data/sst2/train.tsv
    dev: ../data/sst2/dev.tsv
    reader: {text: text_a}
    mix_ratio: 0.6
    private_layers: 0
    heads:
      sentiment: {type: classify, label: label}

trainer:
  epochs: 5
  average: {type: ema, decay: 0.99}
