"""Encoding detection, through the document readers and the chat log importer."""

import pytest

from memory_engine import InputError
from memory_engine.documents.files import read_file
from memory_engine.importers import import_files
from tests.documents.files import get_block_texts, read_content, write_file

EXCHANGES = [
    ("big5", "我的包裹還沒收到", "請提供訂單編號"),
    ("big5", "可以開立統一發票嗎？", "可以"),
    ("euc-kr", "배송이 언제 오나요", "내일 도착합니다"),
    ("euc-kr", "비밀번호를 잊어버렸어요", "Use the reset link"),
    ("cp1250", "Gdzie jest moja przesyłka?", "Proszę podać numer zamówienia"),
    ("cp1250", "Kdy přijde můj balíček?", "Zítra dopoledne vám ho doručíme"),
    ("cp1251", "Где моя посылка?", "Назовите номер заказа"),
    ("cp1251", "Не працює оплата", "Спробуйте іншу картку"),
    ("gbk", "发票什么时候开", "三个工作日内"),
    ("shift_jis", "荷物はいつ届きますか", "明日の予定です"),
    ("cp1252", "Où est ma commande ?", "Elle a été expédiée"),
    ("koi8-r", "Как вернуть товар в магазин?", "Заполните заявление"),
    ("utf-16", "Where is it?", "在路上"),
    ("utf-16-le", "Where is it?", "On its way"),
]


@pytest.mark.parametrize(("encoding", "question", "answer"), EXCHANGES)
def test_csv_in_legacy_encoding_is_decoded(memory, tmp_path, encoding, question, answer):
    data = f"role,content\r\nuser,{question}\r\nassistant,{answer}\r\n".encode(encoding)
    outline = read_content(tmp_path, "log.csv", data)
    assert get_block_texts(outline) == [
        f"role: user\ncontent: {question}",
        f"role: assistant\ncontent: {answer}",
    ]
    assert not import_files(memory, [tmp_path / "log.csv"], user="ann", session="log").problems
    assert [message.text for message in memory.user("ann").session("log").messages()] == [question, answer]


@pytest.mark.parametrize(
    "text", ["请在七天内申请退款。" * 20, "Où est ma commande ? Elle a été expédiée. " * 20]
)
def test_utf8_with_invalid_byte_is_rejected_with_option_name(tmp_path, text):
    with pytest.raises(InputError, match="`encoding` option"):
        read_file(write_file(tmp_path, "a.txt", text.encode() + b" caf\xe9 " + text.encode()))
