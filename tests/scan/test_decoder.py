"""The decoder, on what real encoders write."""

import base64
import gzip
import random
import tracemalloc

import pytest

from tests.support.layers import LAYERS, b64, zipped
from tests.support.tokens import Issuer
from tokenherd.inventory import decoder
from tokenherd.inventory.decoder import Decoder

ISSUER = Issuer()
TOKEN = ISSUER.token()


def search(value):
    tokens, skipped = Decoder().search(value.encode() if isinstance(value, str) else value)
    return set(tokens), skipped


@pytest.mark.parametrize("seed", range(10))
def test_a_token_is_found_through_any_nesting(seed):
    chance = random.Random(seed)
    for _ in range(60):
        token = text = ISSUER.token(f"ci/{'x' * chance.randint(1, 60)}")
        names = chance.choices(list(LAYERS), k=chance.randint(0, 6))
        for name in names:
            text = LAYERS[name](text)
        assert search(text) == ({token}, []), names


@pytest.mark.parametrize(
    "text",
    [
        f'token: "{TOKEN[:70]}\\\n    {TOKEN[70:200]}\\\r\n    {TOKEN[200:]}"',
        '"' + "".join(f"\\u{ord(each):04x}" for each in TOKEN) + '"',
        f"bearer.{TOKEN}.",
        f"Bearer%20{TOKEN}&a=b",
        f"TOKEN_{TOKEN}",
    ],
    ids=range(5),
)
def test_other_ways_to_write_one(text):
    assert search(text) == ({TOKEN}, [])


def test_values_on_lines_of_their_own_stay_apart():
    tokens = {ISSUER.token(f"ci/{'x' * length}") for length in range(1, 8)}
    assert search("\n".join(tokens))[0] == search("\n".join(map(b64, tokens)))[0] == tokens


def test_what_is_no_service_account_token_is_ignored():
    others = [
        ISSUER.sign({"iss": "https://accounts.example.com", "sub": "someone" * 20}),
        ISSUER.token("../bot"),
        ISSUER.token("ci/..", exp="never"),
        TOKEN.rpartition(".")[0],
    ]
    assert search("\n".join(others).encode() + random.Random(1).randbytes(100_000)) == (set(), [])


def test_a_bomb_costs_a_note_and_hides_nothing_beside_it():
    bomb = base64.b64encode(gzip.compress(bytes(decoder.MAX_UNPACKED + 1), 1)).decode()
    tracemalloc.start()
    found = search(f"{bomb} \n- {zipped(TOKEN)}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert found == ({TOKEN}, ["it unpacks to more than 32 MiB"])
    assert peak < 8 * 2**20


def test_depth_has_a_limit():
    data = TOKEN.encode()
    for _ in range(decoder.MAX_DEPTH):
        data = gzip.compress(data, 1)
    assert search(data) == ({TOKEN}, [])
    assert search(gzip.compress(data))[1] == ["it is encoded more than 16 layers deep"]


def test_many_streams_and_many_tokens_have_limits(monkeypatch):
    monkeypatch.setattr(decoder, "MAX_DECODED", 2**20)
    assert search(gzip.compress(bytes(2**18)) * 50)[1] == ["its layers decode to more than 1 MiB"]
    found, skipped = Decoder(max_tokens=2).search(" ".join(ISSUER.token() for _ in range(3)).encode())
    assert (len(found), skipped) == (2, ["it holds more than 2 tokens"])


def test_a_cut_stream_gives_what_it_has_and_a_note():
    whole = gzip.compress(TOKEN.encode() + b"\n" + random.Random(1).randbytes(5000))
    assert search(whole[:-1000]) == ({TOKEN}, ["its gzip stream is damaged"])
