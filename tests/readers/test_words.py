import tokenizers

import palm


def test_a_chinese_words_tag_is_on_the_word_and_not_on_the_bare_space_before_it():
    pieces = ["<unk>", "<s>", "</s>", "<pad>", "▁", "北", "京", "▁in", "a"]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in pieces], 0))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.add_special_tokens(pieces[:4])
    backend.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    reader = palm.Reader(palm.Tokenizer(backend), text="tokens")
    reader.bind({"tags": palm.Tags()})
    row = palm.Row({"tokens": ["in", "北", "京", "a"]}, palm.Source("rows"), 1)
    [window] = reader.encode([row])[0].windows
    assert [pieces[window.ids[at]] for at in window.word_starts] == ["▁in", "北", "京", "▁"]
