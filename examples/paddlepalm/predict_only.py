"""Predict with the model that classification.py saved."""

from settings import read_settings

import paddlepalm as palm

run = read_settings()
saved = max(run.output.glob("pred.step*"), key=lambda folder: folder.stat().st_mtime)

reader = palm.reader.ClassifyReader(run.vocab, run.max_len, do_lower_case=True, phase="predict")
reader.load_data(run.data / "intent.test.tsv", run.batch_size)
ernie = palm.backbone.ERNIE.from_config(run.config, phase="predict")
reader.register_with(ernie)
# The head's weights are found by the name of the task that trained them.
trainer = palm.Trainer("intent")
head = palm.head.Classify(3, run.config["hidden_size"], phase="predict")
trainer.build_predict_forward(ernie, head)
trainer.load_predict_model(saved)
trainer.fit_reader(reader, phase="predict")
trainer.predict(run.output / "reloaded")
