"""Import of JSON message lists, ShareGPT files, CSV files and workbooks."""

import json
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime

import openpyxl
import pytest

from memory_engine import InputError
from memory_engine.importers import import_files
from tests.support.messages import make_dialogue
from tests.support.stores import NO_EMBEDDER_ENV

LOG = """session,role,content,time
a,user,"退款, please
today",2025-03-14 14:05:00
b,user,ok,2025-03-14 14:06:00
a,assistant,好的，请在七天内申请,2025-03-14 14:07:00
b,user,ok,2025-03-14 14:06:00
"""
EXPECTED_SESSIONS = {
    "a": [("user", "退款, please\ntoday"), ("assistant", "好的，请在七天内申请")],
    "b": [("user", "ok"), ("user", "ok")],
}


@pytest.fixture
def import_log(memory, tmp_path):
    def write_and_import(content, **options):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / "log").write_bytes(text.encode() if isinstance(text, str) else text)
        return import_files(memory, [tmp_path / "log"], **options)

    return write_and_import


def get_messages_by_session(memory):
    user = memory.user("default")
    return {info.id: user.session(info.id).messages() for info in user.sessions()}


def get_role_text_pairs(memory):
    return {
        name: [(m.role, m.text) for m in session_messages]
        for name, session_messages in get_messages_by_session(memory).items()
    }


def get_session_texts(memory):
    return sorted(
        [text for _, text in session_messages] for session_messages in get_role_text_pairs(memory).values()
    )


@pytest.mark.parametrize(
    "content",
    [
        LOG.replace("\n", "\r\n").encode("utf-8-sig"),
        LOG.encode("utf-16"),
        LOG.replace("session,role,content,time", "会话ID,角色,消息内容,发送时间").encode("gbk"),
        "Support log\n\n" + LOG.replace(",", ";").replace("退款;", "退款,") + ";;;\n\n",
        LOG.replace(",", "\t").replace("退款\t", "退款,").replace("session", " Session ID"),
        LOG.replace("user", "客户").replace("assistant", "AGENT").replace("2025-03-14", "14/03/2025"),
    ],
    ids=range(6),
)
def test_table_format_variants_import_identically(memory, import_log, content):
    assert import_log(content).problems == []
    assert get_role_text_pairs(memory) == EXPECTED_SESSIONS
    assert import_log(LOG).already_stored == 4


def test_workbook_imports_every_log_sheet(memory, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this file"])
    sheet, at = workbook.create_sheet("Log"), datetime.fromisoformat("2025-03-04 14:05")
    for row in [["Title"], [], ["会话", "角色", "内容", "日期", "时间", "渠道"]]:
        sheet.append(row)
    sheet.append([7, "用户", "多少钱", at.date(), at.time(), "微信"])
    sheet.append([None, "客服", 25, at.date(), at.time()])
    workbook.save(tmp_path / "log.xlsx")
    report = import_files(memory, tmp_path / "log.xlsx", timezone="Asia/Shanghai")
    assert get_role_text_pairs(memory) == {"7": [("user", "多少钱"), ("assistant", "25")]}
    first = get_messages_by_session(memory)["7"][0]
    assert (first.at, first.metadata) == (datetime(2025, 3, 4, 6, 5, tzinfo=UTC), {"渠道": "微信"})
    assert any("'Sheet' is no chat log" in note for note in report.notes)


@pytest.mark.parametrize(
    "timestamp",
    [
        *("2025-03-14T14:05:00Z", "2025/3/14 14:05", "14.03.2025 14:05", "3/14/25 2:05 PM", "20250314140500"),
        *("2025年3月14日 下午2:05", "2025年03月14日 星期五 14时05分00秒", "２０２５-０３-１４ １４:０５"),
        *("March 14, 2025 2:05pm", "14-Mar-2025 14:05 UTC", "2025-03-14 22:05 GMT+8"),
        *("Fri, 14 Mar 2025 09:05:00 -0500", "1741961100", "1741961100000", "45730.586806"),
    ],
)
def test_timestamp_formats(memory, import_log, timestamp):
    assert import_log(f'session,role,content,time\na,user,hi,"{timestamp}"').problems == []
    assert get_messages_by_session(memory)["a"][0].at == datetime(2025, 3, 14, 14, 5, tzinfo=UTC)


def test_timezone_in_column_header_is_applied(memory, import_log):
    import_log("session,role,content,Time (UTC+8)\na,user,hi,2025-03-14 22:05\na,user,ho,2025-03-14 14:05Z")
    assert {m.at for m in get_messages_by_session(memory)["a"]} == {datetime(2025, 3, 14, 14, 5, tzinfo=UTC)}


@pytest.mark.parametrize(
    "timestamp", ["14:05", "March 14", "2025-03-14 14:05 CST", "12", "2025-02-30", "soon"]
)
def test_ambiguous_or_invalid_timestamp_is_rejected(memory, import_log, timestamp):
    (problem,) = import_log(f"role,content,time\nuser,hi,{timestamp}").problems
    assert f"log, line 2: cannot read '{timestamp}' as a time" in problem
    assert get_role_text_pairs(memory) == {}


def test_date_order_is_inferred_or_specified(memory, import_log):
    log = "session,role,content,time\na,user,hi,2025-01-01\nb,user,hi,03/04/2025\n"
    with pytest.raises(InputError, match=r"line 3: .*--date-order dmy for 03 April 2025"):
        import_log(log)
    with pytest.raises(InputError, match=r"line 5: .* different date order"):
        import_log(log + "c,user,hi,13/04/2025\nc,user,hi,04/13/2025")
    assert get_role_text_pairs(memory) == {}
    import_log(log + "c,user,hi,13/04/2025")
    import_log(log.replace("b,", "d,"), date_order="mdy")
    assert [get_messages_by_session(memory)[name][0].at.month for name in "bd"] == [4, 3]


def test_reverse_chronological_log_is_reordered(memory, import_log):
    import_log("role,text,time\nuser,c,2025-03-14 10:01\nbot,b,2025-03-14 10:00\nuser,a,2025-03-14 10:00")
    assert get_session_texts(memory) == [["a", "b", "c"]]


def test_custom_column_and_role_mapping(memory, import_log):
    log = "case,role,said\n1,Kunde,Hallo\n1,bot,Ja\n1,Kunde,Danke"
    columns = {"session": "case", "content": "said"}
    with pytest.raises(InputError, match=r"'case,role,said'.*--content-column"):
        import_log(log)
    with pytest.raises(InputError, match=r"line 2: .*--role 'Kunde=user'"):
        import_log(log, columns=columns)
    import_log(log, columns=columns, roles={"kunde": "user"})
    assert get_role_text_pairs(memory) == {"1": [("user", "Hallo"), ("assistant", "Ja"), ("user", "Danke")]}


def test_speaker_names_are_preserved(memory, import_log):
    import_log("session,speaker,text\n1,Ann,Hi\n1,Mia,Hello", roles={"Mia": "assistant"})
    assert [(m.role, m.name) for m in get_messages_by_session(memory)["1"]] == [
        ("user", "Ann"),
        ("assistant", "Mia"),
    ]


def test_malformed_rows_are_reported_and_skipped(memory, import_log):
    report = import_log('role,content\nuser,one\nuser,a, b\nuser,"x" y\nuser\nuser,two\n')
    assert [p.split(", ")[1][:6] for p in report.problems] == ["line 3", "line 4", "line 5"]
    valid_line, invalid_line = (
        json.dumps({"messages": make_dialogue("three")}),
        json.dumps(make_dialogue("four", {"no": "text"})),
    )
    report = import_log(f'{{"messages": [\n{valid_line}\n{invalid_line}\n{"[" * 99}{"]" * 99}\n7')
    assert [p.split(", ")[1][:6] for p in report.problems] == ["line 1", "line 3", "line 4", "line 5"]
    assert get_session_texts(memory) == [["four"], ["one", "two"], ["three"]]


def test_sharegpt_tool_calls_are_paired_with_results(memory, import_log):
    turns = [("human", "天气"), ("function_call", '{"name": "sky", "arguments": {"城市": "北京"}}')]
    turns += [("observation", "晴"), ("gpt", "晴天")]
    import_log({"id": "w", "system": "简短", "conversations": [{"from": a, "value": b} for a, b in turns]})
    system, _, call, result, answer = get_messages_by_session(memory)["w"]
    assert (system.role, call.text, answer.role) == ("system", 'sky {"城市": "北京"}', "assistant")
    assert result.tool_call_id == call.tool_calls[0]["id"] != ""


def test_provider_messages_round_trip(memory, import_log):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{oops"}}
    payloads = [
        {"role": "developer", "content": "Be brief"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "", "tool_call_id": "c", "name": "f"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "1"}]},
    ]
    import_log(payloads, session="s")
    assert [message.to_payload() for message in get_messages_by_session(memory)["s"]] == payloads


ROWS = [{"session": name, "role": "user", "content": name} for name in "ab"]


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        {"data": ROWS},
        {"messages": ROWS},
        [{"id": name, "conversations": make_dialogue(name)} for name in "ab"],
        "\n".join(json.dumps({"id": name, "conversations": make_dialogue(name)}, indent=1) for name in "ab"),
    ],
    ids=range(5),
)
def test_sessions_are_separated_in_any_json_layout(memory, import_log, content):
    assert import_log(content).problems == []
    assert get_role_text_pairs(memory) == {"a": [("user", "a")], "b": [("user", "b")]}


def test_long_first_line_is_parsed_as_jsonl(memory, import_log):
    import_log(
        json.dumps(make_dialogue("a"))
        + " " * 5_000_000
        + "".join(f"\n{json.dumps(make_dialogue(text))}" for text in "bc")
    )
    assert get_session_texts(memory) == [["a"], ["b"], ["c"]]


def test_reimport_without_ids_adds_only_new_messages(memory, import_log):
    old = [make_dialogue("hi", "hello"), make_dialogue("hi", "hello"), make_dialogue("hi", "yes?")]
    new = [make_dialogue("hi", "hey"), make_dialogue("hi", "yes?", "hi", "yes?"), *old[:2]]
    assert [import_log(file).messages for file in (old, old, new, new, old)] == [6, 0, 4, 0, 0]
    assert get_session_texts(memory) == sorted(
        [m["content"] for m in session_messages] for session_messages in new
    )


@pytest.mark.parametrize("shared", [{}, {"session": "1"}, {"session": "1", "time": "2025-03-14"}])
@pytest.mark.parametrize("with_ids", [False, True])
def test_different_files_do_not_share_session(memory, import_log, shared, with_ids):
    for middle in ["tea", "coffee"] * 2:
        import_log(
            [
                m | shared | {"id": n if with_ids else None}
                for n, m in enumerate(make_dialogue("hi", middle, "bye"))
            ]
        )
    assert get_session_texts(memory) == [["hi", "coffee", "bye"], ["hi", "tea", "bye"]]


def test_overlapping_logs_merge_with_redacted_and_live_messages(memory, import_log):
    memory.tenant("default").configure(redaction={"presets": ["email"]})
    rows = [f"a,user,{n} ann@example.com,2025-03-14 10:0{n},m{n}\n" for n in range(4)]
    import_log("".join(["session,role,content,time,id\n", *rows[:3]]))
    memory.user("default").session("a").add({"role": "user", "content": "live", "id": "live"})
    assert import_log("".join(["session,role,content,time,id\n", *rows[1:]])).messages == 1
    assert [message.id for message in get_messages_by_session(memory)["a"]] == [
        "m0",
        "m1",
        "m2",
        "live",
        "m3",
    ]
    assert "ann@" not in str(get_role_text_pairs(memory))


def test_imported_text_is_searchable_before_embedding(open_memory, tmp_path):
    memory = open_memory(background=False)
    (tmp_path / "log").write_text(LOG, "utf-8")
    import_files(memory, tmp_path / "log")
    assert memory.count_unembedded_passages() > 0
    assert memory.user("default").search("退款", threshold=0)[0].session == "a"


def test_import_command_reports_stored_and_skipped_counts(run_cli, tmp_path):
    (tmp_path / "log.csv").write_text(LOG + "b,user,,\nb,user,late,never\n", "utf-8")
    completed = run_cli("import", "log.csv", "--user", "ann", status=2, env=NO_EMBEDDER_ENV)
    for line in ("Stored 4 messages in 2 sessions.", "Skipped 1: empty", "log.csv, line 8: cannot read"):
        assert line in completed.stdout


def test_import_resumes_after_sigint(open_memory, tmp_path):
    lines = [
        json.dumps({"id": n, "messages": make_dialogue(*(f"{n} {t}" for t in range(10)))}) for n in range(400)
    ]
    (tmp_path / "log").write_text("\n".join(lines))
    memory = open_memory("memory", background=False)
    arguments = [sys.executable, "-m", "memory_engine.cli", "import", "log", "--json", "--no-embed"]
    with subprocess.Popen(
        arguments,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    ) as process:
        while process.poll() is None and memory.stats().messages < 50:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        reported = json.loads(process.communicate()[0])["messages"]
    stored = memory.stats().messages
    assert process.returncode == 130
    assert 0 < reported <= stored < 4000
    assert import_files(memory, tmp_path / "log").messages == 4000 - stored
    assert get_session_texts(memory) == sorted([f"{n} {t}" for t in range(10)] for n in range(400))
