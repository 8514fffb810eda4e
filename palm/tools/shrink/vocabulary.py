"""A model without the words of the scripts that its data never uses."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from palm.datasets.corpus import Corpus
from palm.heads.mlm import MaskedLM
from palm.model.model import Model
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.readers.tokenizers.trimming import scripts_by_token, trimmed
from palm.tools.shrink.cutting import Weights


class Trimmed(NamedTuple):
    weights: Weights
    tokenizer: Tokenizer
    scripts: list[str]
    """Those that are left."""


def drop_scripts(model: Model, corpora: Iterable[Corpus]) -> Trimmed | None:
    """None if every script is in use. The test rows take no part, as in any choice."""
    corpora, weights = list(corpora), Weights.of(model)
    tokenizer = corpora[0].reader.tokenizer
    of_token = scripts_by_token(tokenizer)
    scripts = frozenset().union(*(of_token[token] for c in corpora for token in _tokens_in(c)))
    # RoBERTa counts its positions from the padding's id, which must stay what it is.
    fixed = weights.options.get("position_offset", 0)
    kept = sorted(token for token, own in of_token.items() if own <= scripts or token < fixed)
    if len(kept) == len(of_token):
        return None
    biases = [f"heads.{name}.bias" for name, h in model.heads.items() if isinstance(h, MaskedLM)]
    weights = weights.with_words(kept, biases)
    # A head that reads how alike two texts are holds the id of the token between them.
    names = [f"heads.{name}.separator" for name in model.heads]
    moved = {n: np.searchsorted(kept, weights.state[n]) for n in names if n in weights.state}
    weights = replace(weights, state=weights.state | moved)
    return Trimmed(weights, trimmed(tokenizer, kept), sorted(map(str.title, scripts)))


def _tokens_in(corpus: Corpus) -> set[int]:
    taught = [rows.dataset for rows in (corpus.labelled, corpus.unlabelled) if rows]
    tokens = {token for dataset in taught for token in dataset.distinct_tokens()}
    for example in corpus.held_out["dev"].examples if "dev" in corpus.held_out else ():
        for window in example.windows:
            tokens.update(window.ids, *(window.extra[n] for n in corpus.reader.encoder.hidden))
    return {token for token in tokens if token >= 0}
