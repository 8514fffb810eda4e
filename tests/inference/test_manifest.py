import pytest

import palm
from palm.datasets.codec import Codec
from palm.inference.manifest import Manifest, describe_codecs, write_manifest
from tests import tiny


@pytest.mark.parametrize(("kind", "length"), [("transformer", 64), ("lstm.py:Lstm", None)])
def test_max_length_of_a_saved_model(tmp_path, kind, length):
    assert Manifest.find(tmp_path) is None
    options = {"max_positions": 66, "position_offset": 2}
    write_manifest(tmp_path, "model", backbone={"type": kind, "options": options})
    assert Manifest.find(tmp_path).max_length == length


def test_two_tokenizers_are_refused_unless_they_are_equal(tmp_path):
    codecs = {name: Codec(tiny.reader(tmp_path), {}) for name in "ab"}
    assert list(describe_codecs(codecs, tmp_path / "equal")) == ["a", "b"]
    (tmp_path / "vocab.txt").write_text("\n".join(reversed(tiny.VOCABULARY)))
    codecs["c"] = Codec(palm.Reader(palm.Tokenizer.load(tmp_path / "vocab.txt"), text="text"), {})
    with pytest.raises(palm.PalmError, match="'a' and 'c' have different tokenizers"):
        describe_codecs(codecs, tmp_path / "different")
