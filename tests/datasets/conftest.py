from tests.readers.conftest import any_tokenizer, tokenizer_folders, wordpiece  # noqa: F401
