import threading

import cv2
import numpy as np
import psutil

from ssd.system.prefetch import map_ahead


def test_no_thread_is_left_that_a_forked_worker_could_wait_for():
    def work(_):
        cv2.resize(np.zeros((12, 16, 3), np.uint8), (8, 8))
        return threading.get_native_id()

    process = psutil.Process()
    for _ in range(300):
        used = set(map_ahead(work, range(12), 6, 6))
        assert not used & {thread.id for thread in process.threads()}
