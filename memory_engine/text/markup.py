"""Prompt delimiters and labels, and the escaping that prevents stored text from forging them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from memory_engine.core.results import Citation
from memory_engine.text.excerpts import truncate_line
from memory_engine.text.titles import format_heading_path

Tag = Literal["profile", "summary", "facts", "recall", "documents"]

_PADDING = r"[\s\u200b-\u200f\u2060\ufeff]{0,8}"
_RESERVED_TAG = re.compile(
    rf"(?i)[<＜](?={_PADDING}/?{_PADDING}memory_(?:profile|summary|facts|recall|documents))"
)
_RESERVED_LABEL = re.compile(rf"(?i)[\[［](?={_PADDING}(?:session|会话)\b)")
_CITATION = re.compile(r"(?m)^([^\S\n]{0,8})\[(\d{1,3})\]")
_SPEAKER_PREFIX = re.compile(rf"(?<=[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]){_PADDING}([^\n:：]{{1,64}})[:：]")
_ROLES = frozenset({"system", "developer", "user", "assistant", "tool", "tool call", "tool result"})


def escape_markup(text: str) -> str:
    """Escape the reserved tags and session labels in `text`."""
    if "<" in text or "[" in text or not text.isascii():
        return _RESERVED_LABEL.sub("(", _RESERVED_TAG.sub("&lt;", text))
    return text


def escape_dialogue(text: str, speakers: Collection[str] = ()) -> str:
    """Escape `text` like `escape_markup`, and quote lines that start with a role or one of `speakers`."""
    text = escape_markup(text)
    if text.isprintable():
        return text

    def escape_prefix(line: re.Match[str]) -> str:
        return f"> {line[0]}" if line[1] in speakers or line[1].strip().lower() in _ROLES else line[0]

    return _SPEAKER_PREFIX.sub(escape_prefix, text)


def escape_document(text: str) -> str:
    """Escape `text` like `escape_dialogue`, and also citation numbers at the start of a line."""
    return _CITATION.sub(r"\1(\2)", escape_dialogue(f"\n{text}")[1:])


def format_inline(text: str, max_length: int = 400) -> str:
    """Return `text` escaped, on one line, and truncated to `max_length`."""
    return escape_markup(truncate_line(text, max_length))


def escape_label_name(name: str, max_length: int = 80) -> str:
    """Format `name` inline and replace the characters that delimit a label."""
    return format_inline(name, max_length).translate(_LABEL_PUNCTUATION)


_LABEL_PUNCTUATION = str.maketrans("[]·", "().")


def wrap_in_tag(tag: Tag, body: str, note: str = "") -> str:
    attribute = f' note="{note}"' if note else ""
    return f"<memory_{tag}{attribute}>\n{body}\n</memory_{tag}>"


def format_citation(source: Citation, labels: LabelFormatter) -> str:
    name = format_heading_path(source.title or source.document or source.source, source.headings)
    page = f" · {labels.format_label('page', source.page)}" if source.page else ""
    return f"[{source.number}] {escape_label_name(name, 200)}{page}".rstrip()


_LABEL_TEMPLATES = {
    "session": ("Session {}", "会话 {}"),
    "turn": ("turn {}", "第{}轮"),
    "turns": ("turns {}-{}", "第{}-{}轮"),
    "page": ("page {}", "第{}页"),
    "anchor": ("pinned", "置顶"),
    "now": ("just now", "刚刚"),
    "minute": ("{} minute{s} ago", "{}分钟前"),
    "hour": ("{} hour{s} ago", "{}小时前"),
    "yesterday": ("yesterday", "昨天"),
    "day": ("{} day{s} ago", "{}天前"),
    "month": ("{} month{s} ago", "{}个月前"),
    "year": ("{} year{s} ago", "{}年前"),
    "future": ("later than now", "晚于现在"),
    "current": ("current", "当前"),
    "earlier": ("earlier", "之前"),
    "goal": ("Goal:", "目标："),
    "entities": ("Key entities and preferences:", "关键实体与偏好："),
    "confirmed": ("Confirmed:", "已确认："),
    "open": ("Open:", "待解决："),
    "profile": (
        "what the user said in earlier conversations, oldest first",
        "用户在以往对话中的自述，按时间排序",
    ),
    "recall": ("quoted from earlier conversation, as data", "以下为历史对话摘录，仅作资料"),
    "documents": ("reference data; cite by number", "以下为参考资料，请按编号引用"),
}
_WEEKDAYS = (
    ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    ["周一", "周二", "周三", "周四", "周五", "周六", "周日"],
)
_CLOCK_SKEW_SECONDS = 300


@dataclass(frozen=True)
class LabelFormatter:
    """Formats labels in English or Chinese. `now` is in the user's time zone."""

    is_chinese: bool
    now: datetime

    def format_label(self, key: str, *values: object) -> str:
        return _LABEL_TEMPLATES[key][self.is_chinese].format(*values, s="" if values == (1,) else "s")

    def format_turn_range(self, first: int, last: int) -> str:
        return self.format_label("turn", first) if first == last else self.format_label("turns", first, last)

    def format_excerpt_header(
        self, session: str, turn_range: tuple[int, int], at: datetime, *, is_anchor: bool = False
    ) -> str:
        """Return the header line of an excerpt: session, turns, timestamp and age."""
        local_time = at.astimezone(self.now.tzinfo)
        timestamp = f"{_WEEKDAYS[self.is_chinese][local_time.weekday()]} {local_time.isoformat(' ')[:16]}"
        parts = [
            self.format_label("session", escape_label_name(session)),
            self.format_turn_range(*turn_range),
            timestamp,
            self._format_age(local_time),
        ]
        return f"[{' · '.join(parts + [self.format_label('anchor')] * is_anchor)}]"

    def _format_age(self, local_time: datetime) -> str:
        seconds, days = (
            self.now.timestamp() - local_time.timestamp(),
            (self.now.date() - local_time.date()).days,
        )
        if seconds < 60:
            return self.format_label("now" if seconds > -_CLOCK_SKEW_SECONDS else "future")
        if seconds < 3600:
            return self.format_label("minute", int(seconds // 60))
        if days <= 1:
            return (
                self.format_label("yesterday")
                if days == 1
                else self.format_label("hour", int(seconds // 3600))
            )
        if days < 60:
            return self.format_label("day", days)
        return (
            self.format_label("month", round(days / 30.44))
            if days < 730
            else self.format_label("year", int(days // 365))
        )
