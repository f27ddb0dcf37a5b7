import time
from email.utils import formatdate

import pytest

from tokenherd.kube.http.clock import ServerClock


@pytest.mark.parametrize("ahead", [3600, -3600])
def test_the_offset_follows_the_date_header(ahead):
    clock, sent_at = ServerClock(), time.time()

    clock.observe(formatdate(sent_at + ahead, usegmt=True), sent_at)

    assert abs(clock.offset - ahead) <= 1 + time.time() - sent_at


@pytest.mark.parametrize("date", [None, "", "soon", "Sun, 27 Dec 99999999999 06:00:00 GMT"])
def test_neither_a_slow_answer_nor_a_bad_header_moves_it(date):
    clock, sent_at = ServerClock(), time.time() - 100

    clock.observe(formatdate(sent_at, usegmt=True) if date is None else date, sent_at)

    assert clock.offset == 0
