backbone: {tokenizer: vocab.txt, hidden_size: 4, layers: 1, attention_heads: 1, max_positions: 16}
output: compared
tasks:
  travel:
    train: train.jsonl
    dev: dev.jsonl
    heads:
      intent: {type: classify, label: intent}
      mood: {type: classify, label: mood}
