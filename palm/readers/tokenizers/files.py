"""Making a `tokenizers.Tokenizer` from whichever files a model came with."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from tokenizers.processors import RobertaProcessing, TemplateProcessing

from palm import hub
from palm.errors import PalmError

TOKENIZER_FILE = "tokenizer.json"
SPECIAL_TOKENS = {
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<s>"),
    "sep": ("[SEP]", "</s>"),
    "mask": ("[MASK]", "<mask>"),
}

_PATTERNS = (TOKENIZER_FILE, "sentencepiece.bpe.model", "*.model", "vocab.txt", "vocab.json")
_MAX_BYTES = 256 << 20
_MAX_ID = 10_000_000
_BRACKETED = re.compile(r"\[.+\]|<.+>")
# The classes whose rules this file can make from a bare vocabulary.
_KNOWN_CLASSES = (
    *("Bert", "ConvBert", "DistilBert", "Electra", "Ernie", "MobileBert", "SqueezeBert"),
    *("Bart", "DebertaV2", "Longformer", "Roberta", "RobertaBPE", "RobertaChinese", "XLMRoberta"),
)
# These find words with code of their own, such as MeCab or jieba, which no tokenizer.json holds.
_SPLIT_IN_CODE = ("BertJapanese", "Bertweet", "Phobert", "RoFormer")

Settings = Mapping[str, Any]


def read_tokenizer(
    source: str | Path, lowercase: bool | None, revision: str | None = None
) -> Tokenizer:
    path = _find(
        source if revision is None else hub.locate(source, weights=False, revision=revision)
    )
    settings = _settings(path.parent)
    _check_class(path, settings)
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES >> 20} MB")
        if path.suffix == ".model":
            tokenizer = _sentencepiece(path, settings)
        elif path.name == "vocab.json":
            tokenizer = _byte_pairs(path, settings)
        elif path.suffix == ".json":
            tokenizer = Tokenizer.from_file(str(path))
        else:
            tokenizer = _word_pieces(path, settings)
        _configure(tokenizer, settings, lowercase)
    except PalmError:
        raise
    except Exception as error:  # The library raises nothing more exact.
        raise PalmError(
            f"{path} cannot be read as a tokenizer: {error}. Download or copy it again."
        ) from error
    return tokenizer


def _find(source: str | Path) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.suffix in (".json", ".txt", ".model") and not path.is_dir():
        raise PalmError(f"There is no tokenizer file {path}.")
    folder = hub.locate(source, weights=False)
    for pattern in _PATTERNS:
        if found := sorted(folder.glob(pattern)):
            return found[0]
    raise PalmError(
        f"{source} has no tokenizer: none of tokenizer.json, vocab.txt, a SentencePiece .model "
        "file, or vocab.json with merges.txt. Copy the model's tokenizer files there."
    )


def _settings(folder: Path) -> Settings:
    def read(name: str) -> dict[str, Any]:
        return hub.read_json(folder / name) if (folder / name).is_file() else {}

    config = read("config.json") or read("model_config.json")
    own = read("special_tokens_map.json") | read("tokenizer_config.json")
    added = {index: {"content": token} for token, index in read("added_tokens.json").items()}
    family = [own.get("tokenizer_class"), *map(config.get, ("tokenizer_class", "model_type"))]
    return {
        **own,
        "family": re.sub("[^a-z]", "", str([*family, config.get("init_class")]).lower()),
        "class": family[0] or own.get("init_class") or family[1],
        "added": own.get("added_tokens_decoder") or added,
    }


def _check_class(path: Path, settings: Settings) -> None:
    """A vocabulary does not say how to split text: the class does, in code that palm lacks."""
    if not (name := settings["class"] or settings.get("auto_map")):
        return
    kind = re.sub("Tokenizer(Fast)?$", "", str(name))
    whole = path.suffix == ".json" and path.name != "vocab.json"
    if settings.get("auto_map") or (
        kind in _SPLIT_IN_CODE if whole else kind not in _KNOWN_CLASSES
    ):
        raise PalmError(
            f"The tokenizer in {path.parent} is a {str(name)[:80]!r}, whose rules palm does not "
            "know, so it would give other tokens than the model learned. Use another model, or "
            "name as `backbone.tokenizer` a tokenizer.json with all the rules, in its own folder."
        )


def _configure(tokenizer: Tokenizer, settings: Settings, lowercase: bool | None) -> None:
    """Apply what the caller, or else tokenizer_config.json, says of case and accents."""
    normalizer = tokenizer.normalizer
    if isinstance(normalizer, normalizers.BertNormalizer):
        if lowercase is None:
            lowercase = settings.get("do_lower_case", normalizer.lowercase)
        tokenizer.normalizer = normalizers.BertNormalizer(
            normalizer.clean_text,
            settings.get("tokenize_chinese_chars", normalizer.handle_chinese_chars),
            settings.get("strip_accents", normalizer.strip_accents),
            bool(lowercase),
        )
    elif lowercase is not None:
        lowers = normalizer is not None and normalizer.normalize_str("A").endswith("a")
        if lowercase and not lowers:
            steps = [normalizer] if normalizer is not None else []
            tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Lowercase()])
        elif lowers and not lowercase:
            raise PalmError("This tokenizer always lower-cases. Leave `lowercase` out.")


def _word_pieces(path: Path, settings: Settings) -> Tokenizer:
    vocabulary = _read_vocabulary(path)
    names = _special_names(vocabulary, settings, path, needed=("unk", "cls", "sep"))
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=names["unk"]))
    # ASCII alone counts: uncased vocabularies keep letters such as ℝ, which have no small form.
    cased = any(re.search("[A-Z]", t) and not _BRACKETED.fullmatch(t) for t in vocabulary)
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=not cased)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    _add_tokens(tokenizer, names, settings)
    tokenizer.post_processor = _bert_template(tokenizer, names)
    return tokenizer


def _read_vocabulary(path: Path) -> dict[str, int]:
    # Only a line feed ends a line: vocabularies hold U+2028 and its like as tokens.
    lines = path.read_bytes().decode("utf-8-sig").removesuffix("\n").split("\n")
    vocabulary = {}
    for number, line in enumerate(lines):
        token, tab, index = line.removesuffix("\r").rpartition("\t")
        if not tab or not index:
            vocabulary[line.removesuffix("\r").rstrip(" \t")] = number
        elif index.strip().isdecimal() and int(index) < _MAX_ID:
            vocabulary[token] = int(index)
        else:
            raise PalmError(
                f"{path}, line {number + 1}: a vocabulary's line is a token, or a token, a tab and "
                f"an id under {_MAX_ID:,}."
            )
    return vocabulary


def _byte_pairs(path: Path, settings: Settings) -> Tokenizer:
    merges = path.with_name("merges.txt")
    if not merges.is_file():
        raise PalmError(f"{path} needs merges.txt beside it.")
    tokenizer = Tokenizer(models.BPE.from_file(str(path), str(merges)))
    names = _special_names(tokenizer.get_vocab(), settings, path, needed=("cls", "sep"))
    space = bool(settings.get("add_prefix_space"))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=space)
    tokenizer.decoder = decoders.ByteLevel()
    _add_tokens(tokenizer, names, settings)
    tokenizer.post_processor = _roberta_template(tokenizer, names)
    return tokenizer


def _sentencepiece(path: Path, settings: Settings) -> Tokenizer:
    # Imported here: few models need protobuf.
    from palm.readers.tokenizers.sentencepiece_model import convert

    tokenizer = convert(path, shifted="xlmroberta" in settings["family"])
    names = _special_names(tokenizer.get_vocab(), settings, path, needed=("cls", "sep"))
    _add_tokens(tokenizer, names, settings)
    template = _bert_template if names["cls"] == "[CLS]" else _roberta_template
    tokenizer.post_processor = template(tokenizer, names)
    return tokenizer


def _special_names(
    vocabulary: Mapping[str, int], settings: Settings, path: Path, *, needed: tuple[str, ...]
) -> dict[str, str]:
    names = {}
    for role, usual in SPECIAL_TOKENS.items():
        stated = settings.get(f"{role}_token")
        stated = stated.get("content") if isinstance(stated, dict) else stated
        if found := [name for name in (stated, *usual) if name in vocabulary]:
            names[role] = str(found[0])
        elif role in needed:
            raise PalmError(
                f"{path} has no {' or '.join(usual)} token. Add it to the vocabulary, or name the "
                f"one that it uses as `{role}_token` in a tokenizer_config.json beside it."
            )
    return names


def _add_tokens(tokenizer: Tokenizer, names: Mapping[str, str], settings: Settings) -> None:
    # <mask> stands for a word together with the space before it.
    tokenizer.add_special_tokens(
        [AddedToken(name, lstrip=name == "<mask>", normalized=False) for name in names.values()]
    )
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    for index, token in sorted(settings["added"].items(), key=lambda item: int(item[0])):
        content = token["content"]
        if content in names.values():
            continue
        tokenizer.add_tokens([AddedToken(content, **{f: token[f] for f in flags if f in token})])
        if tokenizer.token_to_id(content) != int(index):
            raise ValueError(f"the added token {content!r} cannot have the id {index}")


def _bert_template(tokenizer: Tokenizer, names: Mapping[str, str]) -> TemplateProcessing:
    first, last = names["cls"], names["sep"]
    return TemplateProcessing(
        single=f"{first} $A {last}",
        pair=f"{first} $A {last} $B:1 {last}:1",
        special_tokens=[(name, tokenizer.token_to_id(name)) for name in (first, last)],
    )


def _roberta_template(tokenizer: Tokenizer, names: Mapping[str, str]) -> RobertaProcessing:
    ids = tokenizer.get_vocab()
    last, first = ((names[role], ids[names[role]]) for role in ("sep", "cls"))
    return RobertaProcessing(last, first, trim_offsets=False, add_prefix_space=False)
