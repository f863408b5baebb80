import time

import pytest

from keel_gym.compiled.threads import Threads


@pytest.mark.parametrize("workers", [None, 1, 2, 3, 7])
def test_every_index_is_run_once_however_the_timing_goes(workers):
    def job(share, start, stop):
        time.sleep(0.0005 * (share == slow))
        return list(range(start, stop))

    threads = Threads(workers)
    for slow in (-1, 1, 0, -1):  # noqa: B007
        for count in (*range(1, 40), 1000):
            assert sum(threads.run(job, count), []) == list(range(count))
    threads.close()
