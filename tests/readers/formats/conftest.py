import pytest

from palm.data.row import Source
from palm.readers.formats import read_rows


class Rows(list):
    """A file's rows, with their source."""

    def noted(self, words):
        return sum(count for what, (count, _) in self.source.notes.items() if words in what)


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")

    def read(name, content, **options):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = Source(str(path))
        rows = Rows(read_rows(source, **options))
        rows.source = source
        return rows

    return read
