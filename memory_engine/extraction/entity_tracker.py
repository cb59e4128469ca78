"""The state that fact extraction carries from one message of a session to the next."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

_MAX_FOCUS_AGE = 8
_MAX_ENTITIES = 6


@dataclass(slots=True)
class EntityTracker:
    """The entities and attributes that a session has mentioned recently.

    Attributes:
        focus: The entity that a pronoun or an omitted subject refers to.
        focus_age: The number of messages since `focus` was mentioned or described.
        descriptions: For each recent entity, oldest first, the user's request that introduced it.
        last_request: The end of the latest user message that named no entity.
        requested_kind: The kind of value that the previous message asked for.
        attribute_keys: The recent attribute keys, which an update can refer to with fewer words.
    """

    focus: str = ""
    focus_age: int = 0
    descriptions: dict[str, str] = field(default_factory=dict)
    last_request: str = ""
    requested_kind: str = ""
    attribute_keys: list[str] = field(default_factory=list)

    @classmethod
    def decode(cls, encoded: str) -> Self:
        """Parse the output of `encode`. Any other string gives the initial state."""
        try:
            return cls(**json.loads(encoded)) if encoded else cls()
        except ValueError, TypeError:
            return cls()

    def encode(self) -> str:
        state = {name: value for name, value in asdict(self).items() if value}
        return json.dumps(state, ensure_ascii=False, separators=(",", ":")) if state else ""

    def increment_age(self) -> None:
        self.focus_age += bool(self.focus)
        if self.focus_age > _MAX_FOCUS_AGE:
            self.focus, self.focus_age = "", 0

    def set_focus(self, name: str) -> None:
        """Move the focus to `name`, or to the recent entity that `name` abbreviates."""
        self.focus = next((known for known in reversed(self.descriptions) if name in known), name)
        self.focus_age = 0
        description = self.descriptions.pop(self.focus, self.last_request)
        self.descriptions = dict([*self.descriptions.items(), (self.focus, description)][-_MAX_ENTITIES:])

    def resolve_reference(self, noun: str) -> None:
        """Move the focus to the latest entity whose name or description contains `noun`, if there is one."""
        for name, description in reversed(self.descriptions.items()):
            if noun in f"{name} {description}".lower():
                self.set_focus(name)
                return
