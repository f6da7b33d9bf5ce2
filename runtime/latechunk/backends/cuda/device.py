"""What differs between a GPU and Triton's interpreter: memory, launches and the matrix product."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol

from latechunk.backends.cuda.calls import Call, Sizes
from latechunk.weights import Array


class Device(Protocol):
    capability: int

    def environment(self) -> dict[str, str]: ...

    def begin(self) -> None:
        """Make the device current on this thread, with nothing left running."""

    def store(self, blocks: Iterable[Array], rows: int) -> int:
        """Memory that lives as long as the device, filled from blocks of rows."""

    def arena(self, name: str, size: int) -> int: ...

    def reserve(self, slot: int, name: str, size: int) -> int: ...

    def upload(self, slot: int, name: str, values: Array) -> int: ...

    def prepare(self, call: Call) -> None:
        """Compile ahead of the first run."""

    def run(self, call: Call, addresses: list[int | None], sizes: Sizes) -> None: ...

    def queue(self, slot: int, key: Hashable | None, work: Callable[[], None]) -> None:
        """Run `work` after the slot's uploads. Work with a key seen before may be replayed instead."""

    def download(self, slot: int, wanted: dict[str, tuple[tuple[int, ...], Any]]) -> Callable[[], list[Array]]:
        """Queue copies of named buffers, by shape and type. The function waits for them."""
