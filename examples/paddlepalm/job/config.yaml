# Run from examples/paddlepalm, after any of the scripts has downloaded the model:
#   palm train job/config.yaml
task_instance: intent, slots, words
target_tag: 1, 1, 0
mix_ratio: 1.0, 1.5, 0.5
save_path: outputs/job

backbone: bert
backbone_config_path: outputs/pretrain/sentence-transformers/all-MiniLM-L6-v2/bert_config.json
pretrain_path: outputs/pretrain/sentence-transformers/all-MiniLM-L6-v2/params
vocab_path: outputs/pretrain/sentence-transformers/all-MiniLM-L6-v2/vocab.txt
do_lower_case: True
max_seq_len: 64

optimizer: adam
learning_rate: 2e-4
warmup_proportion: 0.1
weight_decay: 0.01
batch_size: 8
num_epochs: 5
print_every_n_steps: 20
