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
        trainer.start_from(trained)
    transfer = trainer.start_from(trained, rename={"backbone.layers.1": "backbone.layers.0"})
    old, new = weights_of(trained), tiny.weights(trainer.model)
    assert not moved(new, {name: old[name.replace("layers.0", "layers.1")] for name in new})
    assert transfer.random == []
    assert {name.split(".")[1] for name in transfer.skipped} == {"layers", "mood"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": {"intent": "mood"}}, r"'intent' has the labels \['flight'.*'mood' of"),
        ({"heads": {"intent": "intnt"}}, "Did you mean 'intent'"),
        ({"rename": {"encoder": "backbone"}}, "nothing named 'encoder'"),
    ],
)
def test_what_does_not_fit_is_refused(trained, tmp_path, options, message):
    with pytest.raises(palm.PalmError, match=message):
        palm.Trainer(tiny.backbone(), tiny.task(tmp_path)).start_from(trained, **options)
