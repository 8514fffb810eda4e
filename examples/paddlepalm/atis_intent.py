"""Intents of ATIS. `--data` is a folder of train.tsv, dev.tsv and test.tsv: `label`, `text_a`."""

import sys

from settings import read_settings

import paddlepalm as palm
from palm.runtime import paddle

run = read_settings()
config, width = run.config, run.config["hidden_size"]

# The old reader takes numbered labels. One that training never saw counts as a miss.
splits = {
    split: [line.split("\t") for line in (run.data / f"{split}.tsv").read_text().splitlines()[1:]]
    for split in ("train", "dev", "test")
}
labels = sorted({label for label, _ in splits["train"]})
numbered = [f"{labels.index(label)}\t{text}\n" for label, text in splits["train"]]
run.output.mkdir(parents=True, exist_ok=True)
(run.output / "train.tsv").write_text("".join(["label\ttext_a\n", *numbered]))

reader = palm.reader.ClassifyReader(run.vocab, run.max_len, do_lower_case=True)
reader.load_data(run.output / "train.tsv", run.batch_size, num_epochs=run.epochs)
bert = palm.backbone.BERT.from_config(config)
reader.register_with(bert)
trainer = palm.Trainer("intent")
# The head shares the encoder's low rate, at which it learns faster if it starts large.
paddle.seed(0)
head = palm.head.Classify(len(labels), width, 0.1, param_initializer_range=0.2)
loss = trainer.build_forward(bert, head)
steps = reader.num_examples * run.epochs // run.batch_size
schedule = palm.lr_sched.TriangularSchedualer(steps // 10, steps)
trainer.build_backward(palm.optimizer.Adam(loss, run.rate, schedule), weight_decay=0.01)
trainer.fit_reader(reader)
trainer.load_pretrain(run.params)
trainer.train(print_steps=100)

pred_bert = palm.backbone.BERT.from_config(config, phase="predict")
trainer.build_predict_forward(pred_bert, palm.head.Classify(len(labels), width, phase="predict"))
pred_reader = reader.clone("predict")
for split in ("dev", "test"):
    pred_reader.load_data(run.data / f"{split}.tsv", run.batch_size)
    trainer.fit_reader(pred_reader, phase="predict")
    rows = zip(trainer.predict(run.output / split), splits[split], strict=True)
    right = sum(labels[row["label"]] == gold for row, (gold, _) in rows)
    sys.stdout.write(f"{split} accuracy: {right / len(splits[split]):.4f}\n")
