import time
from email.utils import formatdate

import pytest

from tokenherd.kube.http.clock import ServerClock


@pytest.mark.parametrize("ahead", [3600, -3600])
def test_the_offset_follows_the_date_header(ahead):
    clock, sent_at = ServerClock(), time.time()

    clock.observe(formatdate(sent_at + ahead, usegmt=True), time.time() - sent_at)

    assert abs(clock.offset - ahead) <= 1 + time.time() - sent_at


@pytest.mark.parametrize("date", [None, "", "soon", "Sun, 27 Dec 99999999999 06:00:00 GMT"])
def test_neither_a_slow_answer_nor_a_bad_header_moves_it(date):
    clock, sent_at = ServerClock(), time.time() - 100

    clock.observe(formatdate(sent_at, usegmt=True) if date is None else date, time.time() - sent_at)

    assert clock.offset == 0


@pytest.mark.parametrize("step", [30, -30])
def test_a_step_of_our_clock_voids_it_until_the_next_answer(step, monkeypatch):
    clock, true_time = ServerClock(), time.time
    clock.observe(formatdate(true_time(), usegmt=True), 1)

    monkeypatch.setattr(time, "time", lambda: true_time() + step)
    assert clock.offset is None

    sent_at = true_time()
    clock.observe(formatdate(sent_at, usegmt=True), true_time() - sent_at)
    assert abs(clock.offset + step) <= 1 + true_time() - sent_at
