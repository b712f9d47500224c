import itertools
import logging
import multiprocessing
import sys
import time
import traceback

import pytest
import torch

from nexdenoise.training import feed
from nexdenoise.training.feed import Feed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
PATTERN = torch.arange(8.0).view(1, 1, 2, 2, 2) / 8


class Numbered(torch.utils.data.Dataset):
    """Each batch is its step plus a pattern. From step 20 on, workers stall until `go` is set."""

    def __init__(self):
        self.go = multiprocessing.Event()

    def __len__(self):
        return 10

    def __getitem__(self, step):
        if step >= 20:
            self.go.wait(20)
        if step == 1000:
            raise ValueError("a broken sample")
        return {"image": step + PATTERN, "label": -step - PATTERN}


def step_of(batch):
    return int(batch["image"].min())


def test_stalled_workers_never_hold_up_a_step_and_their_batches_are_used_once_they_come(caplog):
    dataset = Numbered()
    batches = iter(Feed(dataset, "cpu", workers=2, kept_batches=18))
    with caplog.at_level(logging.INFO, "nexdenoise"):
        assert [step_of(batch) for batch in itertools.islice(batches, 16)] == list(range(16))
        next(batch for batch in batches if step_of(batch) == 19)
        reused = list(itertools.islice(batches, 300))
    assert "; 0 of 10 batches were new" in caplog.text
    assert set(map(step_of, reused)) == set(range(2, 20))
    assert all(torch.equal(batch["image"], -batch["label"]) for batch in reused)
    patterns = [batch["image"] - step_of(batch) for batch in reused]
    assert len({tuple(pattern.flatten().tolist()) for pattern in patterns}) == 8
    assert all((pattern.diff(dim=4) == 1 / 8).all() for pattern in patterns)  # the slices keep their order
    dataset.go.set()
    deadline = time.monotonic() + 20
    assert any(step_of(batch) == 25 for batch in itertools.takewhile(lambda _: time.monotonic() < deadline, batches))


@pytest.mark.parametrize(("kept_batches", "free"), [(0, 2**30), (500, 2000)], ids=["none wanted", "no room"])
def test_without_kept_batches_each_comes_once_and_in_order(kept_batches, free, monkeypatch):
    monkeypatch.setattr(feed, "free_memory", lambda _: free)
    dataset = Numbered()
    dataset.go.set()
    batches = Feed(dataset, "cpu", workers=2, kept_batches=kept_batches, first_step=5)
    assert list(map(step_of, itertools.islice(batches, 30))) == list(range(5, 35))


def test_a_workers_error_ends_the_run_rather_than_leaving_it_on_old_batches():
    dataset, deadline = Numbered(), time.monotonic() + 20
    dataset.go.set()
    with pytest.raises(ValueError, match="a broken sample") as error:
        for _ in Feed(dataset, "cpu", workers=2, kept_batches=500, first_step=980):
            assert time.monotonic() < deadline
    traceback.clear_frames(error.tb)  # left to the garbage collector, each worker takes 5 s to stop
