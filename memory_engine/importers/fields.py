"""Mapping of a chat log's column names and role labels, in English and Chinese, to message fields."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

from memory_engine import InputError

# If a file has several aliases of one field, the first in this list is used.
_FIELD_ALIASES = {
    "session": """sessionid session conversationid conversation convid chatid threadid thread dialogueid dialogid
        ticketid 会话id 会话编号 会话号 会话 对话id 对话编号 工单号 工单编号""",
    "role": """role senderrole authorrole sendertype speakertype 角色 发送者类型 身份 from sender speaker author who
        发送者 发送人 发送方 发言人 发言者 说话人""",
    "content": """content messagecontent messagetext text message value body utterance msg
        内容 消息内容 聊天内容 对话内容 发言内容 消息 文本 正文""",
    "time": """at timestamp datetime createdat createtime createdtime sentat sendtime senttime messagetime time
        created sent ts 时间 发送时间 消息时间 创建时间 聊天时间 日期时间 时间戳 date 日期""",
    "date": "date day 日期",
    "name": """name sendername speakername authorname speaker sender author nickname
        姓名 昵称 发言人 发送者 发送人""",
    "id": "messageid msgid 消息id 消息编号 id",
}
_ROLE_ALIASES = {
    "user": "user human customer client visitor guest me 用户 客户 顾客 访客 买家 我 人类",
    "assistant": """assistant gpt chatgpt claude bard bing gemini model ai bot chatbot agent support operator
        助手 助理 ai助手 智能助手 机器人 客服 人工客服 智能客服 坐席 卖家 模型""",
    "system": "system 系统",
    "developer": "developer",
    "tool": "tool observation functionresponse toolresponse 工具",
    "function": "function",
    "function_call": "functioncall toolcall",
}
_ROLE_BY_ALIAS = {alias: role for role, aliases in _ROLE_ALIASES.items() for alias in aliases.split()}
_ANNOTATION_OR_PUNCTUATION = re.compile(r"(?<=.)[(\[][^()\[\]]*[)\]]|[\W_]")


@lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    """Return `label` case-folded, without whitespace, punctuation or bracketed annotations."""
    return _ANNOTATION_OR_PUNCTUATION.sub("", unicodedata.normalize("NFKC", label).casefold())


def parse_role(label: str) -> str | None:
    """Return the role for a built-in alias, or None if `label` is unknown."""
    return _ROLE_BY_ALIAS.get(normalize_label(label))


class ColumnMapping:
    """Resolves column names and role labels. The caller's mappings override the built-in aliases."""

    def __init__(self, columns: Mapping[str, str], roles: Mapping[str, str]) -> None:
        if unknown_fields := columns.keys() - _FIELD_ALIASES.keys():
            raise InputError(f"columns: {min(unknown_fields)!r} is not one of {', '.join(_FIELD_ALIASES)}.")
        if unknown_roles := set(roles.values()) - {"user", "assistant", "system", "tool"}:
            raise InputError(f"roles: {min(unknown_roles)!r} is not one of user, assistant, system, tool.")
        self.columns = dict(columns)
        self._roles = {normalize_label(label) or label: role for label, role in roles.items()}
        self._cached_match = lru_cache(maxsize=1024)(self._match_labels)

    def resolve_role(self, label: str) -> str | None:
        return self._roles.get(normalize_label(label) or label) or parse_role(label)

    def resolve_keys(self, labels: Iterable[str]) -> Mapping[str, str]:
        """Return the label (a record key or table heading) that contains each field."""
        return self._cached_match(tuple(labels))

    def _match_labels(self, labels: tuple[str, ...]) -> dict[str, str]:
        aliases_by_field = {field: [alias] for field, alias in self.columns.items()}
        aliases_by_field |= {
            field: aliases.split()
            for field, aliases in _FIELD_ALIASES.items()
            if field not in aliases_by_field
        }
        label_by_field: dict[str, str] = {}
        for field, aliases in aliases_by_field.items():
            unused_labels = [label for label in labels if label not in label_by_field.values()]
            exact_matches = [label for label in unused_labels if label == self.columns.get(field)]
            if matches := exact_matches or [
                label
                for alias in aliases
                for label in unused_labels
                if normalize_label(label) == normalize_label(alias)
            ]:
                label_by_field[field] = matches[0]
        return label_by_field
