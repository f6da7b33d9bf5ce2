"""A job's progress bar."""

import time
from collections.abc import Sequence
from typing import Self

from tqdm import tqdm

from latechunk.text.plans import Plan


class Progress:
    """Measures in characters, which are known before tokenising, and shows the rate in tokens."""

    def __init__(self, characters: int, visible: bool) -> None:
        layout = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
        self._bar = tqdm(total=characters, bar_format=layout, smoothing=0.05, disable=not (visible and characters))
        self._began = time.perf_counter()
        self._tokens = 0

    def advance(self, plans: Sequence[Plan]) -> None:
        self._tokens += sum(plan.tokens for plan in plans)
        self._bar.set_postfix_str(f"{self._tokens / (time.perf_counter() - self._began):,.0f} tokens/s", refresh=False)
        self._bar.update(sum(len(plan.text) for plan in plans))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
