import pytest

import palm
from palm.job.building import build_trainer
from palm.job.data import read_data
from palm.job.reading import read_job
from palm.tools.compare.design import Design
from palm.tools.compare.variants import prune_groups
from tests import tiny


def trainer_of(job):
    return build_trainer(job, read_data(job))


def seen(job, head):
    """The inputs and the head's labels in each update of its task."""
    trainer, updates = trainer_of(job), []
    for update in trainer.updates():
        if head in trainer.tasks[update.task].heads:
            arrays = [{**batch.inputs, **batch.labels[head]} for batch in trainer.current_batches]
            updates.append([{name: a.tolist() for name, a in one.items()} for one in arrays])
    return updates


def design_of(job, **options):
    return Design(read_job(job), **{"seeds": 1, "ablate": False, **options})


@pytest.mark.parametrize(
    "settings", [{"epochs": 1.5, "temperature": 4, "seed": 3}, {"steps": 7, "accumulate": 2}]
)
def test_a_baseline_sees_the_very_same_batches(tmp_path, settings):
    job = tiny.job(tmp_path, **settings)
    job["tasks"]["travel"]["reader"] = {"stride": 8}
    design = design_of(job)
    for head, (alone,) in design.alone.items():
        assert list(alone.job.heads()) == [head]
        assert seen(alone.job, head) == seen(design.joint[0].job, head) != []


def test_an_ablation_keeps_the_other_tasks_updates(tmp_path):
    job = tiny.job(tmp_path, steps=37, warmup=10)
    extra = {"train": job["tasks"]["travel"]["train"], "heads": {"stars": {"type": "regress"}}}
    extra["heads"]["stars"]["label"] = "stars"
    job["tasks"] = {"extra": {**extra, "auxiliary": True, "mix_ratio": 0.7}, **job["tasks"]}
    job["tasks"]["reviews"]["mix_ratio"] = 0.3
    design = design_of(job, ablate=True)
    trainer = trainer_of(design.without["extra"][0].job)
    assert design.plan.quotas == {"extra": 13, "travel": 18, "reviews": 6}
    assert trainer.recipe.quotas == {"travel": 18, "reviews": 6}
    assert trainer.settings.warmup == round(10 * 24 / 37)


def test_dev_chooses_the_checkpoint_only_where_it_judges_nothing(tmp_path):
    job = tiny.job(tmp_path, patience=1)

    def kept(test):
        job["tasks"]["reviews"]["test"] = test and str(tmp_path / test)
        return {(t.job.trainer.keep_model, t.job.trainer.patience) for t in design_of(job).trials()}

    assert kept("test.jsonl") == {("best", None)}
    assert kept(None) == kept("dev.jsonl") == {("last", None)}


def test_a_sharing_head_inherits_its_owners_options_groups_and_start(tmp_path, trained):
    groups = [{"match": ["heads.intent", "heads.slots"], "learning_rate": 0.5}]
    job = tiny.job(tmp_path, groups=groups, best_metric=["slots.recall", "again"])
    job["tasks"]["travel"]["heads"]["intent"]["label_smoothing"] = 0.2
    again = {"type": "classify", "label": "intent", "share": "intent"}
    job["tasks"]["reviews"]["heads"]["again"] = again
    job = {**job, "backbone": {}, "start_from": str(trained)}
    design = design_of(job)
    joint = trainer_of(design.job)
    names = list(tiny.weights(joint.model))
    alone = design.alone["again"][0].job
    alone.trainer.groups = prune_groups(alone, design.job, names)
    trainer = trainer_of(alone)
    ours, theirs = trainer.model.heads["again"], joint.model.heads["intent"]
    assert not isinstance(ours, palm.Shared)
    assert ours.label_smoothing == 0.2
    assert (ours.output.weight == theirs.output.weight).all()
    assert trainer.learner.updater.treatments["heads.again.output.weight"].rate == 0.5
    assert prune_groups(design.alone["mood"][0].job, design.job, names) == []
    assert design.metric("slots") == "recall"
