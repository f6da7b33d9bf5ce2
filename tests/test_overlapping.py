import threading
import time

import pytest

from latechunk.overlapping import overlapped


def test_results_keep_their_order_while_work_overlaps():
    together = threading.Barrier(3, timeout=10)

    def work(number):
        together.wait()
        time.sleep(0.01 * (-number % 3))
        return number

    assert list(overlapped(work, iter(range(12)), 3, lambda item: 1)) == list(range(12))


@pytest.mark.parametrize("count", [0, 1, 2, 20])
def test_what_came_before_a_failing_source_is_kept(count):
    def items():
        yield from range(count)
        raise OSError("gone")

    found = []
    with pytest.raises(OSError, match="gone"):
        for result in overlapped(str, items(), 2, lambda item: 1):
            found.append(result)
    assert found == list(map(str, range(count)))


@pytest.mark.parametrize(("size", "most"), [(0, 5), (1, 5), (100, 2)])
def test_reading_ahead_is_bounded_and_stays_on_the_callers_thread(size, most):
    read = []

    def items():
        for number in range(30):
            read.append(threading.current_thread())
            yield number

    assert max(len(read) - number for number in overlapped(int, items(), 2, lambda item: size)) == most
    assert set(read) == {threading.current_thread()}
