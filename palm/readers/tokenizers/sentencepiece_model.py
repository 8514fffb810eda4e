"""A SentencePiece `.model` file as a `tokenizers.Tokenizer`."""

from collections.abc import Mapping
from pathlib import Path

from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from palm.errors import PalmError

_SPACE = "▁"


def convert(path: Path, *, shifted: bool) -> Tokenizer:
    """With `shifted`, ids are XLM-R's: four special tokens, the file's pieces, then <mask>."""
    proto = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())  # type: ignore[attr-defined]
    trained, rules = proto.trainer_spec, proto.normalizer_spec
    if not proto.pieces:
        raise ValueError("it has no pieces")
    pieces = [(piece.piece, piece.score) for piece in proto.pieces]
    unknown = trained.unk_id
    if shifted:
        first = [(name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>")]
        pieces, unknown = [*first, *pieces[3:], ("<mask>", 0.0)], 3

    if trained.model_type == trained.UNIGRAM:
        tokenizer = Tokenizer(models.Unigram(pieces, unknown, trained.byte_fallback))
    elif trained.model_type == trained.BPE:
        model = models.BPE(
            {piece: index for index, (piece, _) in enumerate(pieces)},
            _merges(dict(pieces)),
            unk_token=pieces[unknown][0],
            fuse_unk=True,
            byte_fallback=trained.byte_fallback,
        )
        tokenizer = Tokenizer(model)
    else:
        raise PalmError(f"{path}: only unigram and BPE SentencePiece models are supported.")

    steps: list[normalizers.Normalizer] = []
    if rules.precompiled_charsmap:
        steps.append(normalizers.Precompiled(rules.precompiled_charsmap))
    scheme = "always" if rules.add_dummy_prefix else "never"
    splitters: list[pre_tokenizers.PreTokenizer] = [pre_tokenizers.Metaspace(_SPACE, scheme)]
    if rules.remove_extra_whitespaces and rules.add_dummy_prefix:
        splitters.insert(0, pre_tokenizers.WhitespaceSplit())
    elif rules.remove_extra_whitespaces:
        steps += [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitters)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Metaspace(_SPACE, scheme), decoders.ByteFallback()]
    )
    whole = [piece.piece for piece in proto.pieces if piece.type == piece.USER_DEFINED]
    tokenizer.add_tokens([AddedToken(piece, normalized=False) for piece in whole])
    return tokenizer


def _merges(scores: Mapping[str, float]) -> list[tuple[str, str]]:
    """SentencePiece keeps no merges: it joins the two neighbours that make the best piece."""
    return [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    ]
