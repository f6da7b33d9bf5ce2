"""What differs between a GPU and Triton's interpreter: memory, launches and the matrix product."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol

from latechunk.backends.cuda.calls import Call, Sizes
from latechunk.weights import Array


class Device(Protocol):
    capability: int

    def environment(self) -> dict[str, str]: ...

    def begin(self) -> None:
        """Start queuing a batch from this thread. One thread at a time may be between here and `download`."""

    def wait(self) -> None:
        """Return when nothing is left running."""

    def store(self, blocks: Iterable[Array], rows: int) -> int:
        """Memory that lives as long as the device, filled from blocks of rows."""

    def reserve(self, name: str, size: int) -> int:
        """Memory that every batch uses in its turn."""

    def upload(self, name: str, values: Array) -> int: ...

    def prepare(self, call: Call) -> None:
        """Compile ahead of the first run."""

    def run(self, call: Call, addresses: list[int | None], sizes: Sizes) -> None: ...

    def replay(self, key: Hashable, work: Callable[[], None]) -> None:
        """Run `work`, or a recording of it if the key was seen before."""

    def download(self, wanted: dict[str, tuple[tuple[int, ...], Any]]) -> Callable[[], list[Array]]:
        """Queue copies of named buffers, by shape and type. The function waits for them."""
