"""Which statements of a note belong in the profile.

In a chat, "The deadline is in June" is usually about the speaker's life. Notes also describe things, such as
the parts of a project. Those are left to search, because the profile assumes that each statement is about the
user, and would let two statements about different things supersede each other.
"""

from memory_engine.extraction.profile.statement import Statement
from memory_engine.text.patterns import compile_pattern

_PERSONAL_REFERENCE = compile_pattern(
    r"(?i)\b(?:I|me|my|mine|you|your|the[ ]user)\b|^user\b|[我你您]|^用户|本人"
)
_LEADING_DETERMINER = compile_pattern(r"(?i)(?:the|this|that|these|those|an?)\b|[这那该此]")
_OBLIGATION = compile_pattern(
    r"(?i)\b(?:must|should|shall|(?:has|have|needs?)[ ]to)\b|必须|应该|不要|不能|不得|禁止"
)


def is_about_user(statement: Statement) -> bool:
    """Return whether `statement` describes the user or gives a rule, instead of describing something else."""
    text = statement.entry.text
    if _PERSONAL_REFERENCE.search(text) or _OBLIGATION.search(text):
        return True
    return not (_LEADING_DETERMINER.match(text) or statement.label == "attribute:other")
