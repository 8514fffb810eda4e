from pathlib import Path

import pytest

import palm
from tests import tiny
from tests.training.rig import moved


def weights_of(run):
    return tiny.weights(palm.load(run).runtime.__self__)


def test_a_job_keeps_the_backbone_and_chosen_heads_and_adds_new_ones(trained, tmp_path):
    job = tiny.job(tmp_path, steps=0)
    del job["backbone"], job["tasks"]["reviews"]
    job["start_from"] = {"model": str(trained), "heads": {"purpose": "intent"}}
    job["tasks"]["travel"]["heads"] = {
        "purpose": {"type": "classify", "label": "intent"},
        "stars": {"type": "regress", "label": "stars"},
    }
    outcome = tiny.cli("train", tiny.write_job(tmp_path, job))
    assert "heads.purpose (2 tensors); skipped heads.slots" in outcome.stderr
    assert "left random heads.stars" in outcome.stderr
    old = {name.replace("intent", "purpose"): w for name, w in weights_of(trained).items()}
    new = weights_of(tmp_path / "run")
    assert not moved({name: w for name, w in new.items() if "stars" not in name}, old)


def test_heads_are_kept_by_name_and_parameters_can_be_renamed(trained, tmp_path):
    trainer = palm.Trainer(tiny.backbone(layers=1), tiny.task(tmp_path))
    with pytest.raises(palm.PalmError, match=r"unexpected: backbone\.layers\.1\."):
        trainer.start_from(trained, ["intent", "slots"])
    transfer = trainer.start_from(
        trained, ["intent", "slots"], {"backbone.layers.1": "backbone.layers.0"}
    )
    old, new = weights_of(trained), tiny.weights(trainer.model)
    assert not moved(new, {name: old[name.replace("layers.0", "layers.1")] for name in new})
    assert transfer.random == []
    assert {name.split(".")[1] for name in transfer.skipped} == {"layers", "mood"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": {"intent": "intnt"}}, "Did you mean 'intent'"),
        ({"heads": [], "rename": {"encoder": "backbone"}}, "nothing named 'encoder'"),
    ],
)
def test_what_does_not_fit_is_refused(trained, tmp_path, options, message):
    with pytest.raises(palm.PalmError, match=message):
        palm.Trainer(tiny.backbone(), tiny.task(tmp_path)).start_from(trained, **options)


def continued(folder, earlier):
    job = tiny.job(folder, steps=0)
    del job["backbone"]
    return job | {"start_from": {"model": str(earlier)}, "output": str(folder / "next")}


def test_a_run_cannot_replace_the_model_it_starts_from(trained, tmp_path):
    with pytest.raises(palm.PalmError, match="would replace it"):
        palm.train(continued(tmp_path, trained / "model") | {"output": trained}, overwrite=True)


def test_a_kept_head_has_its_old_keys_unless_the_job_sets_them(tmp_path):
    palm.train(tiny.job(tmp_path, steps=0), "tasks.travel.heads.slots.crf=true")
    job = continued(tmp_path, tmp_path / "run")
    palm.train(job)
    assert "heads.slots.transitions" in weights_of(tmp_path / "next")
    assert "crf: true" in (tmp_path / "next/job.yaml").read_text()
    palm.train(job, "tasks.travel.heads.slots.crf=false", overwrite=True)
    assert "heads.slots.transitions" not in weights_of(tmp_path / "next")


def test_a_head_that_no_longer_fits_is_told_how_to_start_anew(trained, tmp_path):
    losing = "mood={type: classify, label: language, labels: [en, fr]}"
    for override in (losing, "mood={type: regress, label: stars}"):
        with pytest.raises(palm.PalmError, match="leave it out of `start_from.heads`"):
            palm.train(continued(tmp_path, trained), f"tasks.reviews.heads.{override}")


def test_an_earlier_backbones_code_runs_only_if_allowed(tmp_path):
    first = tiny.job(tmp_path, steps=0)
    bilstm = Path(__file__).parents[2] / "backbones/bilstm.py"
    first["backbone"] = {"type": f"{bilstm}:BiLSTM", "tokenizer": first["backbone"]["tokenizer"]}
    palm.train(first)
    job = continued(tmp_path, tmp_path / "run")
    with pytest.raises(palm.PalmError, match="start_from.allow_plugins"):
        palm.train(job)
    assert palm.train(job, "start_from.allow_plugins=true")["steps"] == 0


def test_check_refuses_labels_that_differ_from_a_kept_heads(trained, tmp_path):
    job = tiny.write_job(tmp_path, continued(tmp_path, trained))
    other = "tasks.reviews.heads.mood={type: classify, label: language, labels: [en, fr]}"
    outcome = tiny.cli("check", job, other)
    assert outcome.status == 2
    assert "has the labels" in outcome.stderr
