"""Drive the updates yourself, and score a moving average of the weights as training goes on."""

import sys

from settings import read_settings

import paddlepalm as palm

run = read_settings()
config, width = run.config, run.config["hidden_size"]
held_out = run.data / "intent.test.tsv"
golds = [int(line.split("\t")[0]) for line in held_out.read_text().splitlines()[1:]]

reader = palm.reader.ClassifyReader(run.vocab, run.max_len, do_lower_case=True)
ernie = palm.backbone.ERNIE.from_config(config)
reader.register_with(ernie)
pred_reader = reader.clone("predict")
reader.load_data(run.data / "intent.train.tsv", run.batch_size, num_epochs=run.epochs)
pred_reader.load_data(held_out, run.batch_size)

trainer = palm.Trainer("intent")
loss = trainer.build_forward(ernie, palm.head.Classify(3, width, 0.1))
pred_ernie = palm.backbone.ERNIE.from_config(config, phase="predict")
trainer.build_predict_forward(pred_ernie, palm.head.Classify(3, width, phase="predict"))
adam = palm.optimizer.Adam(loss, run.rate, palm.lr_sched.WarmupSchedualer(5))
trainer.build_backward(adam, use_ema=True, ema_decay=0.8)
trainer.load_pretrain(run.params)
trainer.fit_reader(pred_reader, phase="predict")

for batch in trainer.fit_reader(reader):
    trainer.train_one_step(batch)
    if trainer.cur_train_step % trainer.steps_pur_epoch == 0:
        rows = trainer.predict(run.output / "evaluated")
        right = sum(row["label"] == gold for row, gold in zip(rows, golds, strict=True))
        sys.stdout.write(f"step {trainer.cur_train_step}: accuracy {right / len(golds):.4f}\n")
