"""However the threads share the work, the boxes are the same."""

import numpy as np
import pytest

from ar_sdk import Refiner
from ar_sdk.core.frames import as_frame
from ar_sdk.engines.base import Query
from ar_sdk.engines.onnx_backend import REST, Contention


def test_an_int8_pass_on_one_thread_equals_a_shared_pass_to_the_last_bit():
    backend, rng = Refiner(threads=3, runtime="int8").engine.backend, np.random.default_rng(0)
    for count in (1, 2, 5):
        crops = rng.integers(0, 256, (count, backend.size, backend.size, 3), np.uint8)
        templates = rng.normal(0, 0.1, (count, backend.template_channels, 8, 8)).astype(np.float32)
        shared = backend._locate.run(None, {"crops": crops, "reference": templates})
        alone = backend.one_thread()._locate.run(None, {"crops": crops, "reference": templates})
        assert all(map(np.array_equal, shared, alone))


@pytest.mark.parametrize("count", [3, 7, 26])
def test_batches_on_several_threads_answer_each_query_in_order(shots, count):
    many, one = (Refiner("fast", "cpu", threads=threads).engine for threads in (3, 1))
    frame, box = as_frame(shots[0].pixels), shots[0].box
    template = one.template(frame, box)
    queries = [Query(box._replace(x=box.x + 2 * index), template) for index in range(count)]
    for ours, theirs in zip(many.predict(frame, queries), one.predict(frame, queries), strict=True):
        assert ours.window == theirs.window and ours.box == pytest.approx(theirs.box, abs=0.01)


def test_frequent_stalls_stop_the_sharing_for_a_while_and_rare_ones_do_not():
    def shared_passes(stall_every):
        contention, shared = Contention(), 0
        for _ in range(3 * REST):
            if contention.allows_sharing():
                shared += 1
                contention.record(0.001 if shared % stall_every else 0.005)
        return shared

    assert shared_passes(50) == 3 * REST
    assert shared_passes(4) == 3 * 3 * 4  # three attempts, each ended by three stalls
