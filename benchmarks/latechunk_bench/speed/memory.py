"""The host and device memory that a process holds."""

import re
import resource
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_STATUS = Path("/proc/self/status")


def reset_host_peak() -> None:
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def host_peak_bytes() -> int:
    """Resident memory, mapped files included."""
    if _STATUS.exists() and (found := re.search(r"VmHWM:\s*(\d+)", _STATUS.read_text())):
        return 1024 * int(found[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS


def resident_bytes(process: int) -> int:
    """0 where the system does not say."""
    with suppress(OSError):
        return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * resource.getpagesize()
    return 0


class DevicePeak:
    """Samples NVML. A container hides process ids, so this counts growth in the whole device's use."""

    def __init__(self) -> None:
        import pynvml

        pynvml.nvmlInit()
        device = pynvml.nvmlDeviceGetHandleByIndex(0)
        self._used: Callable[[], int] = lambda: int(pynvml.nvmlDeviceGetMemoryInfo(device).used)
        self._own = self._peak = self._others = 0

    def __enter__(self) -> None:
        self._peak = self._used()
        self._others = self._peak - self._own  # other engines are idle while this one runs
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._sampler.start()

    def _sample(self) -> None:
        while not self._done.wait(0.01):
            self._peak = max(self._peak, self._used())

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()
        self._own = self._used() - self._others

    @property
    def bytes(self) -> int:
        return max(self._peak - self._others, self._own)
