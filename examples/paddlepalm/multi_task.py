"""Train intents and slots on one backbone, then load the checkpoint and predict both."""

from settings import read_settings

import paddlepalm as palm

run = read_settings()
config, width = run.config, run.config["hidden_size"]


def build(phase: str, split: str) -> tuple[palm.MultiHeadTrainer, dict, dict]:
    ernie = palm.backbone.ERNIE.from_config(config, phase)
    options = (run.vocab, run.max_len)
    readers = {
        "intent": palm.reader.ClassifyReader(*options, do_lower_case=True, phase=phase),
        "slots": palm.reader.SequenceLabelReader(
            *options, run.data / "label_map.json", do_lower_case=True, phase=phase
        ),
    }
    heads = {
        "intent": palm.head.Classify(3, width, 0.1, phase=phase),
        "slots": palm.head.SequenceLabel(3, width, 0.1, phase=phase),
    }
    members = [palm.Trainer("intent", mix_ratio=1.0), palm.Trainer("slots", mix_ratio=1.5)]
    for member in members:
        readers[member.name].load_data(run.data / f"{member.name}.{split}.tsv", run.batch_size)
        readers[member.name].register_with(ernie)
        forward = member.build_forward if phase == "train" else member.build_predict_forward
        forward(ernie, heads[member.name])
    return palm.MultiHeadTrainer(members), readers, heads


trainer, readers, _ = build("train", "train")
loss = trainer.build_forward()
trainer.fit_readers_with_mixratio(readers, "intent", run.epochs)
steps = trainer.overall_train_steps
schedule = palm.lr_sched.TriangularSchedualer(steps // 10, steps)
trainer.build_backward(palm.optimizer.Adam(loss, run.rate, schedule), weight_decay=0.01)
trainer.load_pretrain(run.params)
trainer.set_saver(run.output / "joint", save_steps=steps)
trainer.train(print_steps=20)

predictor, readers, heads = build("predict", "test")
predictor.build_predict_forward()
predictor.load_ckpt(run.output / "joint" / f"ckpt.step{steps}")
batches_of = predictor.merge_inference_readers(readers)
for name, head in heads.items():
    for batch in batches_of(name):
        predictor.predict_one_batch(name, batch)
    head.epoch_postprocess({"reader": None}, output_dir=run.output / "joint" / name)
