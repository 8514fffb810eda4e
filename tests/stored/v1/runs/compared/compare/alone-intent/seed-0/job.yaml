format_version: 1
backbone:
  type: transformer
  tokenizer: ../../../../vocab.txt
  hidden_size: 4
  layers: 1
  attention_heads: 1
  max_positions: 16
output: ../../../../compared/compare/alone-intent/seed-0
tasks:
  travel:
    mix_ratio: null
    auxiliary: false
    batch_size: null
    group_by: null
    train: ../../../../train.jsonl
    dev: ../../../../dev.jsonl
    test: null
    unlabelled: null
    reader:
      type: text
      text: text
      text_pair: null
      max_length: 16
      stride: null
      max_question_length: null
      mask_rate: null
      format: null
      columns: null
      encoding: null
      delimiter: null
      quoting: null
      header_line: null
      decimal: null
    heads:
      intent:
        type: classify
        label: intent
        share: null
        weight: 1.0
        dropout: 0.1
        labels: null
        class_weights: null
        label_smoothing: 0.0
        init_from: null
        teacher: null
trainer:
  epochs: null
  steps: 6
  batch_size: 32
  accumulate: 1
  temperature: 1.0
  seed: 0
  optimizer:
    type: adamw
    beta1: 0.9
    beta2: 0.999
    epsilon: 1.0e-08
  learning_rate: 0.0005
  head_learning_rate: 0.002
  layer_decay: 1.0
  weight_decay: 0.01
  clip_norm: 1.0
  schedule: linear
  warmup: 0.1
  groups: []
  loss_weighting: fixed
  average: null
  pcgrad: false
  eval_every: null
  best_metric: null
  keep_model: last
  patience: null
  log_every: 10
  save_every: 500
  keep_checkpoints: 3
  affinity: false
  tensorboard: false
  callbacks: []
  kernels: auto
  static: false
  threads: null
  device: auto
  precision: fp32
start_from: null
export: null
