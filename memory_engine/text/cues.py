"""Wordings that say what kind of thing a sentence or a question is, in English and Chinese."""

import re
from collections.abc import Callable


def compile_cue_matcher(english: str, chinese: str) -> Callable[[str], bool]:
    """A test for whole English words or phrases, in any case, or for Chinese anywhere."""
    # The lookahead rejects the end of a word before any alternative is tried.
    in_english = re.compile(rf"\b(?=\w)(?:{_join_pattern_lines(english)})\b", re.ASCII).search
    in_chinese = re.compile(_join_pattern_lines(chinese)).search
    return lambda text: bool(
        in_english(text.lower().replace("’", "'")) or (not text.isascii() and in_chinese(text))
    )


def _join_pattern_lines(pattern: str) -> str:
    return re.sub(r"\s*\n\s*", "", pattern)


_QUESTION_END = re.compile(r"[?？]|[吗呢么][。！!\s]*$")


def is_question(text: str) -> bool:
    """Whether the text ends on a question, or has one near its end."""
    return _QUESTION_END.search(text, max(0, len(text) - 100)) is not None


# What is said

has_topic_shift_cue = compile_cue_matcher(
    "by the way|btw|anyways?|another (?:thing|question|topic)|on another note|unrelated|speaking of|new question",
    "对了|顺便|另外|换个话题|还有个问题|还有一件事|话说",
)
has_update_cue = compile_cue_matcher(
    """(?:moved|relocated|switched|changed|upgraded|downgraded|transferred) (?:to|from|it|my|our|the|jobs?|into)
    |no longer|any ?more|instead|(?:is|are|am|i'm|it's|i|we) now|from now on|correction|scratch that|i meant
    |(?:was|were|been|got|is|i|we|i've|we've) (?:now |just )?(?:cancell?ed|rejected|denied|declined|approved|refunded|resolved
    |fixed|postponed|rescheduled|replaced|updated|changed|moved|raised|increased|reduced|extended|sold|quit|stopped|left)
    |(?:my|our) new""",
    """搬[到去家]|[改换调][成为到用]|换了|改了|变更|不再|现在[是住用在改]|已经?(?:取消|退|到账|解决|通过|批准|完成|处理|更新)|取消了
    |拒绝|被拒|驳回|未通过|没有?通过|不通过|通过了|推迟|延期|提前到|辞职|跳槽|卖[了掉]|戒了|更正|说错了|我的新""",
)
has_time_expression = compile_cue_matcher(
    r"""yesterday|today|tonight|tomorrow|ago|recently|since|(?:last|next|this|past) (?:\w+day|night|morning|week|weekend|month
    |year|summer|winter|spring|fall|autumn|mon|tues?|wed|thurs?|fri|sat|sun)|(?:mon|tues|wednes|thurs|fri|satur|sun)day
    |january|february|march|april|june|july|august|september|october|november|december|may \d+|(?:19|20)\d\d
    |(?:days?|weeks?|months?|years?) (?:now|back)|the other day|for \w+ (?:days|weeks|months|years)""",
    r"[昨今明前后][天晚年]|去年|[上下本这]个?(?:周|星期|月)|周[一二三四五六日末]|\d+[年月日号]|[天周月年]前|最近|前几天",
)
has_number = compile_cue_matcher(
    r"\d+|two|three|four|five|six|seven|eight|nine|ten|twice|dozen",
    r"\d|[两三四五六七八九十百千万][个次只年天元块]",
)
is_first_person = compile_cue_matcher("i|my|me|mine|we|our", "我")
is_second_person = compile_cue_matcher("you|your", "[你您]")
has_past_event = compile_cue_matcher(
    r"""(?:i|we)(?:'ve| have| had)?(?: just| recently| finally| also| even)? (?:\w+ed
    |went|got|took|had|made|bought|saw|met|won|ran|been|did|lost|found)""",
    "我[^，。！？]{0,12}[了过]|我们?(?:刚|最近)",
)

# What is asked

is_time_query = compile_cue_matcher(
    "when|(?:what|which) (?:date|day|time|month|year)|how long|how many (?:days|weeks|months|years)",
    "什么时候|何时|哪一?[天年]|哪个月|几[月号点]|多久|多长时间",
)
is_quantity_query = compile_cue_matcher("how (?:many|much|old|often|far|tall|big)", "多少|几[个次只岁]|多大")
is_past_query = compile_cue_matcher(
    "did|was|were|had|used to|before|first|originally|ever|when",
    "以前|原来|最初|当时|曾经|第一次|什么时候|过",
)
is_recency_query = compile_cue_matcher("now|current|currently|latest|these days", "现在|目前|最新|当前")
is_assistant_query = compile_cue_matcher(
    """you (?:\\w+ )?(?:said|say|told|tell|mentioned|mention|suggested|recommended|gave|give|provided|wrote|listed|explained|advised
    |described|showed|shared|proposed|created|made|came up)|did you|your (?:\\w+ )?(?:answer|reply|suggestions?|recommendations?|advice
    |list|explanation)|(?:the )?assistant|remind me""",
    "[你您](?:之前|上次|刚才|当时)?(?:给我|跟我)?(?:说|推荐|建议|提到|告诉|写|给|列)|[你您]的(?:建议|回答|推荐)|助手",
)
has_anaphora = compile_cue_matcher(
    r"""^(?:and|but|so|then|also|what about|how about|why not|no|i mean|i meant)|it|its|that one|they|them|their|he|she|him|his|her
    |those|these|there\W*$|th(?:at|is)\W*$|(?:is|was|does|did|will|would|about|of|for) th(?:at|is)|the same|else|other|another""",
    "^(?:那|还有|然后)|[它他她]|[这那][个些里儿家款种次]|呢[?？]?$|其他|别的",
)
is_last_session_query = compile_cue_matcher(
    "(?:last|previous|latest|most recent) (?:conversation|chat|session|discussion|talk|time)|leave off|left off",
    "上一?[次回]|最近一次|之前那次",
)

# Left over when a question asks for a stretch of time and nothing else.
RECAP_WORDS = (
    "discuss discussion talk chat conversation session say tell speak mention ask happen cover thing topic "
    "time last previous latest recent summarize summarise summary recap remind remember recall show everything "
    "leave left off morning afternoon evening night day back give"
)
CHINESE_RECAP_PATTERN = re.compile(
    "上一?[次回]|最近一次|之前那次|聊天|对话|讨论|内容|话题|事情|发生|总结|回顾|一下|记得|咱们?|[上下]午|[早晚]上|到哪儿?里?|[聊说谈讲问做干事啥]"
)
