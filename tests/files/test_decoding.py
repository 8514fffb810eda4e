import io

import pytest

from palm.errors import PalmError
from palm.files.decoding import decode

FRENCH = (
    "Le café était très bon, mais nous avions déjà vu ce film à Noël.\n"
    "La chambre donnait sur une cour où les enfants jouaient dès le matin.\n"
)
RUSSIAN = (
    "Фильм оказался очень хорошим, и мы смотрели его всей семьёй до позднего вечера.\n"
    "Обслуживание в гостинице было медленным, а номер не убирали три дня подряд.\n"
    "Книга написана простым языком, поэтому читается быстро и с большим интересом.\n"
    "Доставка задержалась на неделю, но продавец вернул часть денег без вопросов.\n"
)


def decoded(content, **options):
    guesses = []
    chunks = decode(io.BytesIO(content), content, "f", on_guess=guesses.append, **options)
    return "".join(chunks), guesses


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_unicode_needs_no_guess(encoding, mark):
    text = "label\ttext\n好\tcafé 😀\n"
    assert decoded((mark + text).encode(encoding)) == (text, [])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("très bon café, déjà vu", "cp1252"),
        (FRENCH, "cp1252"),
        ("Größe für Übermaß", "cp1252"),
        ("it’s “fine” – 5 €", "cp1252"),
        ("não há informações", "cp1252"),
        ("这家酒店的位置很好，服务也不错。", "gb18030"),
        (RUSSIAN, "cp1251"),
        ("zażółć gęślą jaźń", "cp1250"),
        ("příliš žluťoučký kůň", "cp1250"),
        ("çok güzel değil, kışın", "cp1254"),
        ("очень хорошо", "cp1251"),
        ("정말 좋은 영화", "cp949"),
        ("とても良い映画", "cp932"),
        ("這家飯店很好", "cp950"),
    ],
)
def test_a_code_page_is_read_and_reported(text, encoding):
    late, [named] = decoded(b"one\ntwo\n" + text.encode(encoding))
    assert late == f"one\ntwo\n{text}"
    assert text.encode(encoding).decode(named) == text
    assert decoded(text.encode(encoding), encoding=encoding) == (text, [])


def test_a_named_encoding_holds_unless_the_file_has_a_mark():
    assert decoded("è".encode("cp1252"), encoding="cp1250") == ("č", [])
    assert decoded("è".encode("utf-8-sig"), encoding="cp1250") == ("è", [])


@pytest.mark.parametrize(
    "text", ["BMW é", "中\x02国\tO\x02O", "\x1b[0m é", "~{ab~}", "\ufffd", "é\0"]
)
def test_valid_utf8_is_utf8_whatever_it_looks_like(text):
    assert decoded(text.encode()) == (text, [])


def test_a_code_page_may_show_only_in_the_last_byte():
    assert decoded(b"we met at the caf\xe9")[0] == "we met at the café"


def test_damage_in_utf8_is_located_and_not_taken_for_a_code_page():
    with pytest.raises(PalmError, match="line 3: these bytes are not utf-8"):
        decoded("déjà\ncafé\n".encode() + b"caf\xe9 noir\n")


@pytest.mark.parametrize("encoding", ["ansi-ish", "zip"])
def test_only_text_encodings_are_taken(encoding):
    with pytest.raises(PalmError, match="no text encoding"):
        decoded(b"a", encoding=encoding, key="the.key")
