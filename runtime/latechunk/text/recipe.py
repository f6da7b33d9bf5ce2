"""How a model wants its text."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Prompt:
    """What goes before the text: a special token, if any, then a prefix tokenised with the text."""

    prefix: str = ""
    marker: int | None = None


@dataclass(frozen=True)
class Recipe:
    query: Prompt
    document: Prompt
    separator: int | None  # the token between chunks, for models trained with one
    opening: list[int]  # special tokens around every sequence
    closing: list[int]
    pool_prompt: bool  # whether a sentence embedding averages the opening and the prompt too
    window: int  # the default, in tokens
    position_limit: int

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Recipe":
        prompts: dict[str, Any] = {role: Prompt(**content[role]) for role in ("query", "document")}
        return cls(**(content | prompts))

    def lead(self, prompt: Prompt) -> list[int]:
        """The ids before the first token of text."""
        return self.opening if prompt.marker is None else [*self.opening, prompt.marker]
