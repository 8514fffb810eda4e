"""Train a classifier of three intents, save it, and predict."""

from settings import read_settings

import paddlepalm as palm

run = read_settings()
config, width = run.config, run.config["hidden_size"]

reader = palm.reader.ClassifyReader(run.vocab, run.max_len, do_lower_case=True)
reader.load_data(run.data / "intent.train.tsv", run.batch_size, num_epochs=run.epochs)
ernie = palm.backbone.ERNIE.from_config(config)
reader.register_with(ernie)
trainer = palm.Trainer("intent")
loss = trainer.build_forward(ernie, palm.head.Classify(3, width, 0.1))

steps = reader.num_examples * run.epochs // run.batch_size
schedule = palm.lr_sched.TriangularSchedualer(steps // 10, steps)
trainer.build_backward(palm.optimizer.Adam(loss, run.rate, schedule), weight_decay=0.01)
trainer.fit_reader(reader)
trainer.load_pretrain(run.params)
trainer.set_saver(run.output, save_steps=steps, save_type="ckpt,predict")
trainer.train(print_steps=20)

pred_reader = palm.reader.ClassifyReader(
    run.vocab, run.max_len, do_lower_case=True, phase="predict"
)
pred_reader.load_data(run.data / "intent.test.tsv", run.batch_size)
pred_ernie = palm.backbone.ERNIE.from_config(config, phase="predict")
pred_reader.register_with(pred_ernie)
trainer.build_predict_forward(pred_ernie, palm.head.Classify(3, width, 0.1, phase="predict"))
trainer.fit_reader(pred_reader, phase="predict")
trainer.predict(run.output / "intent")
