"""What this host's processor and memory allow."""

import math
import os
import platform
import re
from functools import cache
from importlib import import_module
from pathlib import Path


def _system_file(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


@cache
def processor_name() -> str:
    found = re.search(r"^model name\s*: (.*)", _system_file("/proc/cpuinfo"), re.MULTILINE)
    return found[1] if found else platform.processor() or platform.machine()


def processor_flags() -> list[str]:
    """The instruction sets that the processor itself reports, which an emulator or a VM may narrow."""
    return [
        name for name, present in import_module("numpy._core._multiarray_umath").__cpu_features__.items() if present
    ]


def default_threads() -> int:
    """One thread for each physical core that this process may use, within a container's quota."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = {
        _system_file(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu
        for cpu in os.sched_getaffinity(0)
    }
    quota, _, period = _system_file("/sys/fs/cgroup/cpu.max").partition(" ")
    return min(len(cores), math.ceil(int(quota) / int(period))) if quota.isdigit() else len(cores)


def memory_bytes() -> float:
    """Physical memory, within a container's limit; infinite where the system does not say."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    limit = _system_file("/sys/fs/cgroup/memory.max").strip()
    return min(physical, int(limit)) if limit.isdigit() else physical
