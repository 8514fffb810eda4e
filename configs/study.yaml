# Four heads on small subsets, for `palm compare`. `python -m benchmarks.study` cuts the subsets.
backbone:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
output: ../runs/study

tasks:
  atis:
    train: ../runs/study/data/atis.train.jsonl
    test: ../runs/study/data/atis.test.jsonl
    reader: {text: tokens}
    heads:
      intent: {type: classify, label: intent}
      slots: {type: tag, label: slots}
  sst2:
    train: ../runs/study/data/sst2.train.tsv
    test: ../runs/study/data/sst2.test.tsv
    reader: {text: text_a}
    heads:
      sentiment: {type: classify, label: label}
  stsb:
    train: ../runs/study/data/stsb.train.tsv
    test: ../runs/study/data/stsb.test.tsv
    reader: {text: text_a, text_pair: text_b}
    heads:
      similarity: {type: regress, label: label}

trainer:
  epochs: 3
  batch_size: 16
