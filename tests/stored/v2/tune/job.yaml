backbone: {tokenizer: vocab.txt, hidden_size: 12, layers: 1, attention_heads: 2}
output: run
tasks:
  travel:
    train: train.jsonl
    dev: 0.3
    reader: {text: tokens}
    heads:
      slots: {type: tag, label: slots}
trainer: {epochs: 3, batch_size: 8, learning_rate: 1e-4, best_metric: slots.accuracy}
