backbone: {tokenizer: vocab.txt, hidden_size: 12, layers: 3, attention_heads: 2, max_positions: 16}
output: paused
tasks:
  travel:
    train: train.jsonl
    dev: dev.jsonl
    reader: {text: tokens}
    heads:
      intent: {type: classify, label: intent}
      slots: {type: tag, label: slots, crf: true}
  reviews:
    train: moods.jsonl
    dev: 0.25
    private_layers: 1
    heads:
      moods: {type: multilabel, label: mood}
      stars: {type: regress, label: stars}
trainer: {epochs: 2, head_start: fitted}
