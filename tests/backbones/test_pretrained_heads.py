import pytest
from numpy.testing import assert_equal

from palm.backbones.pretrained import load_backbone
from palm.backbones.pretrained_heads import read_head
from palm.backbones.transformer import Transformer
from palm.datasets.codec import Codec
from palm.errors import PalmError
from palm.heads import MaskedLM
from palm.model.model import Model
from palm.model.storage import save_model
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from tests.backbones.checkpoints import (
    WIDTH,
    WORDS,
    bert_weights,
    layers,
    random,
    state_of,
    write_model,
)

CLASSIFIER = bert_weights("bert.") | layers(classifier=(3, WIDTH))
TRANSFORM = "cls.predictions.transform"
MLM = bert_weights("bert.") | layers(
    **{f"{TRANSFORM}.dense": (WIDTH, WIDTH), f"{TRANSFORM}.LayerNorm": (WIDTH,)}
)


def test_berts_classifier_reads_its_pooler(tmp_path):
    write_model(tmp_path, CLASSIFIER, architectures=["BertForSequenceClassification"])
    head = read_head(tmp_path, "classify")
    assert_equal(head.output, (CLASSIFIER["classifier.weight"].T, CLASSIFIER["classifier.bias"]))
    assert_equal(head.dense[0], CLASSIFIER["bert.pooler.dense.weight"].T)
    assert (head.activation, head.norm) == ("tanh", None)


@pytest.mark.parametrize(
    ("architecture", "kinds"),
    [
        ("BertForSequenceClassification", ["classify"]),
        ("BertForTokenClassification", ["tag"]),
        ("BertForMultipleChoice", []),
    ],
)
def test_a_head_is_not_taken_for_another_kind(tmp_path, architecture, kinds):
    write_model(tmp_path, CLASSIFIER, architectures=[architecture])
    assert [k for k in ("classify", "tag", "span", "mlm") if read_head(tmp_path, k)] == kinds


@pytest.mark.parametrize("bias", ["cls.predictions.bias", "cls.predictions.decoder.bias"])
def test_the_mlm_head(tmp_path, bias):
    head = read_head(write_model(tmp_path, MLM | {bias: random(WORDS)}, hidden_act="relu"), "mlm")
    assert_equal(head.output, (None, random(WORDS)))
    assert_equal(head.norm[1], MLM[f"{TRANSFORM}.LayerNorm.bias"])
    assert head.activation == "relu"


def test_an_untied_mlm_head_is_left_with_a_warning(tmp_path, caplog):
    write_model(tmp_path, MLM | {"cls.predictions.bias": random(WORDS)}, tie_word_embeddings=False)
    assert read_head(tmp_path, "mlm") is None
    assert "not tied" in caplog.text


def test_a_misshapen_head(tmp_path):
    write_model(tmp_path, bert_weights("bert.") | layers(qa_outputs=(3, WIDTH)))
    with pytest.raises(PalmError, match=r"is \[8, 3\], not \[8, 2\]"):
        read_head(tmp_path, "span")


def test_pretraining_goes_on_from_a_model_that_palm_saved(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n")
    reader = Reader(Tokenizer.load(tmp_path / "vocab.txt"))
    backbone = Transformer(vocab_size=7, hidden_size=4, layers=1, attention_heads=2)
    first, second = MaskedLM(activation="relu"), MaskedLM()
    reader.bind({"words": first.target})
    model = Model(backbone, {"words": first})
    for seed, parameter in enumerate(first.parameters()):
        parameter.set_value(random(*parameter.shape, seed=seed))
    saved = state_of(first)
    codecs = {"text": Codec(reader, {"words": first.target}, False)}
    save_model(tmp_path / "model", model, codecs)

    loaded = load_backbone(tmp_path / "model")
    second.build(loaded)
    assert_equal(state_of(loaded), state_of(backbone))
    assert_equal(state_of(second), saved)
    assert second.activation == "relu"
