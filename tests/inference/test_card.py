import json
import shutil
from pathlib import Path

import pytest
import yaml
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import palm
from palm.datasets.codec import Codec
from palm.inference.card import make_card, palm_usage
from palm.inference.manifest import Manifest
from palm.inference.provenance import Provenance
from tests import tiny
from tests.backbones import checkpoints


def card_of(folder):
    return (Path(folder) / "README.md").read_text("utf-8")


def indexed(folder):
    """The scores, as the Hub's own client reads them."""
    found = ModelCard(card_of(folder)).data.eval_results or []
    return {(one.task_name, one.dataset_split, one.metric_type): one.metric_value for one in found}


def small_job(folder, **trainer):
    job = tiny.job(folder, **{"steps": 1, **trainer})
    return job | {"tasks": {"reviews": job["tasks"]["reviews"]}}


def test_a_runs_card_has_its_rows_labels_and_scores_and_no_text_or_path(trained):
    results, text = json.loads((trained / "results.json").read_text()), card_of(trained / "model")
    assert indexed(trained / "model") == {
        (head, split, metric): round(value, 4)
        for split in ("dev", "test")
        for head, scores in results[split].items()
        for metric, value in scores.items()
    }
    for fact in ("640 train, 21 dev, 19 test", "320 train, 21 dev.", "`B-city`", "from scratch"):
        assert fact in text
    for private in (trained.parent.name, "jsonl", *tiny.PLACES):
        assert private not in text + (trained / "model/palm.json").read_text()


def test_the_cards_code_runs(trained, capsys):
    code = card_of(trained / "model").split("```python\n")[1].split("```")[0]
    exec(code.replace("path/to/folder", (trained / "model").as_posix()), {})
    assert "'intent': {'label':" in capsys.readouterr().out


def test_a_bundles_card_has_only_its_heads(trained, tmp_path):
    palm.export_model(trained, tmp_path / "out", format="onnx", heads=["mood"])
    kept = {key: value for key, value in indexed(trained / "model").items() if key[0] == "mood"}
    assert kept and indexed(tmp_path / "out") == kept
    assert "slots" not in card_of(tmp_path / "out") + (tmp_path / "out/palm.json").read_text()


def test_a_card_names_its_ancestors_and_renamed_labels(trained):
    codecs = palm.load(trained).codecs
    known = Provenance(ancestors=["ab" * 32], renamed={"mood": {"glad": "positive", "so-so": None}})
    card = make_card(codecs, known, palm_usage(codecs, plugins=False))
    assert "oldest first: `abababababab`." in card
    assert "`glad` is now `positive`, `so-so` is dropped." in card


def test_names_and_labels_stay_text(tmp_path):
    labels = ["<img src=x>", "`a` **b**", "[c](http://d.example)", "e\n\n# f", "g|h\\", "``"]
    rows = [{"text": "fly", "mood": label} for label in labels]
    job = small_job(tmp_path)
    file = str(tiny.write_rows(tmp_path / "odd.jsonl", rows))
    heads = {"<b>x</b>": {"type": "classify", "label": "mood"}}
    job["tasks"] = {"<i>y": {"train": file, "dev": file, "heads": heads}}
    palm.train(job)
    tokens = MarkdownIt().enable("table").parse(card_of(tmp_path / "run/model"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline", "softbreak"}
    spans = {child.content for child in inline if child.type == "code_inline"}
    assert spans >= {"<b>x</b>", "<i>y", *(label.replace("\n", "\\n") for label in labels)}


def test_the_hubs_encoder_is_named_through_later_runs_and_a_local_one_never(tmp_path):
    cached = tmp_path / "models--some-one--tiny" / "snapshots" / ("a1" * 20)

    checkpoints.write_model(cached)
    (cached / "vocab.txt").write_text("\n".join(tiny.VOCABULARY[:20]))
    job = small_job(tmp_path) | {"backbone": {"pretrained": str(cached)}}
    palm.train(job)
    added = {"travel": tiny.job(tmp_path)["tasks"]["travel"]}
    earlier = {"model": job["output"], "layers_from": job["output"]}
    more = {"extend": earlier, "tasks": added, "output": str(tmp_path / "more")}
    palm.train(more | {"trainer": job["trainer"]})
    for run in ("run", "more"):
        text = card_of(tmp_path / run / "model")
        assert ModelCard(text).data.base_model == "some-one/tiny"
        assert "a1" * 20 in text and "28 train" in text
    assert indexed(tmp_path / "more/model").items() > indexed(tmp_path / "run/model").items()

    job["backbone"] = {"pretrained": str(shutil.copytree(cached, tmp_path / "secret"))}
    palm.train(job, overwrite=True)
    text = card_of(tmp_path / "run/model")
    assert "secret" not in text and "base_model" not in yaml.safe_load(text.split("---")[1])


def test_an_edited_card_breaks_nothing_and_is_never_lost(tmp_path):
    job, model = small_job(tmp_path), tmp_path / "run/model"
    palm.train(job)
    first, checksum = card_of(model), Manifest.open(model).checksum
    edited = first.replace("## Use", "Mine.\n\n## Use")
    (model / "README.md").write_text(edited, "utf-8")
    assert Manifest.open(model).checksum == checksum
    for _ in range(2):
        palm.train(job, overwrite=True)
        assert (card_of(model), Manifest.open(model).checksum) == (first, checksum)
        assert [path.read_text("utf-8") for path in model.glob("README.edited*")] == [edited]


def test_a_readme_of_ones_own_stays_and_so_does_the_card_of_a_model_inside(tmp_path):
    model, trainer = tmp_path / "model", palm.Trainer(tiny.backbone(), tiny.task(tmp_path))
    trainer.save(model)
    card = card_of(model)
    trainer.save(model / "earlier")
    (model / "README.md").write_text("Mine.\n")
    trainer.save(model)
    assert (card_of(model), card_of(model / "earlier")) == ("Mine.\n", card)
    assert not list(model.glob("README.edited*"))
    (model / "README.md").unlink()
    trainer.save(model)
    assert card_of(model) == card


@pytest.mark.parametrize("labels", [3, "/data/labels.txt"])
def test_a_plug_ins_labels_need_not_be_a_list(tmp_path, labels):
    target = palm.Values("stars")
    target.options = lambda: {"labels": labels}
    codecs = {"task": Codec(tiny.reader(tmp_path), {"head": target})}
    text = make_card(codecs, Provenance(), palm_usage(codecs, plugins=True))
    assert "### Head `head` (regress)" in text and "Labels" not in text


def test_a_model_from_before_cards_gives_its_bundle_one(tmp_path):
    old = Path(__file__).parents[1] / "stored/v1/model"
    palm.export_model(old, tmp_path / "out", format="onnx")
    assert "not recorded" in card_of(tmp_path / "out")
    assert indexed(tmp_path / "out") == {}
