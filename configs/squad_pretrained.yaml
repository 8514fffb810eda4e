# init_from: a model that transformers fine-tuned, scored and saved with no training.
backbone:
  pretrained: distilbert/distilbert-base-cased-distilled-squad
output: ../runs/squad_pretrained

tasks:
  squad:
    dev: ../data/squad/dev.json
    heads:
      answer: {type: span, init_from: distilbert/distilbert-base-cased-distilled-squad}

trainer:
  steps: 0
