import pytest

from palm.readers.tokenizers.tokenizer import Tokenizer
from tests.readers.tiny import WRITERS


@pytest.fixture(scope="session")
def tokenizer_folders(tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in WRITERS}
    for kind, write in WRITERS.items():
        write(folders[kind])
    return folders


@pytest.fixture(scope="session", params=list(WRITERS))
def any_tokenizer(request, tokenizer_folders):
    return Tokenizer.load(tokenizer_folders[request.param])


@pytest.fixture(scope="session")
def wordpiece(tokenizer_folders):
    return Tokenizer.load(tokenizer_folders["wordpiece"])
