format_version: 1
backbone:
  type: transformer
  tokenizer: ../vocab.txt
  hidden_size: 12
  layers: 3
  attention_heads: 2
  max_positions: 16
output: ../paused
tasks:
  travel:
    mix_ratio: null
    auxiliary: false
    batch_size: null
    group_by: null
    train: ../train.jsonl
    dev: ../dev.jsonl
    test: null
    unlabelled: null
    reader:
      type: text
      text: tokens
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
      slots:
        type: tag
        label: slots
        share: null
        weight: 1.0
        dropout: 0.1
        labels: null
        scheme: auto
        crf: true
        init_from: null
        teacher: null
  reviews:
    mix_ratio: null
    auxiliary: false
    batch_size: null
    group_by: null
    train: ../moods.jsonl
    dev: ../dev.jsonl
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
      moods:
        type: multilabel
        label: mood
        share: null
        weight: 1.0
        dropout: 0.1
        labels: null
        separator: ','
        threshold: 0.5
        teacher: null
      stars:
        type: regress
        label: stars
        share: null
        weight: 1.0
        dropout: 0.1
        teacher: null
trainer:
  epochs: 3
  steps: null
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
  keep_model: best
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
