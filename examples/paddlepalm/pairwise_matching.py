"""Learn to score a better second text above a worse one."""

from settings import read_settings

import paddlepalm as palm

run = read_settings()
config, width = run.config, run.config["hidden_size"]

reader = palm.reader.MatchReader(
    run.vocab, run.max_len, do_lower_case=True, learning_strategy="pairwise"
)
reader.load_data(run.data / "rank.train.tsv", run.batch_size, num_epochs=run.epochs)
ernie = palm.backbone.ERNIE.from_config({**config, "is_pairwise": True})
reader.register_with(ernie)
trainer = palm.Trainer("rank")
loss = trainer.build_forward(ernie, palm.head.Match(2, width, learning_strategy="pairwise"))

steps = reader.num_examples * run.epochs // run.batch_size
schedule = palm.lr_sched.TriangularSchedualer(steps // 10, steps)
trainer.build_backward(palm.optimizer.Adam(loss, run.rate, schedule), weight_decay=0.01)
trainer.fit_reader(reader)
trainer.load_pretrain(run.params)
trainer.train(print_steps=20)

pred_reader = palm.reader.MatchReader(
    run.vocab, run.max_len, do_lower_case=True, learning_strategy="pairwise", phase="predict"
)
pred_reader.load_data(run.data / "match.test.tsv", run.batch_size)
pred_ernie = palm.backbone.ERNIE.from_config(config, phase="predict")
pred_reader.register_with(pred_ernie)
trainer.build_predict_forward(
    pred_ernie, palm.head.Match(2, width, learning_strategy="pairwise", phase="predict")
)
trainer.fit_reader(pred_reader, phase="predict")
trainer.predict(run.output / "rank")
