"""A plain client of the real nats-server, with blocking calls."""

import json
from contextlib import ExitStack, suppress

import nats
from anyio.from_thread import start_blocking_portal
from nats.js.errors import NotFoundError


class BusClient:
    def __init__(self, url):
        self._servers = url.split(",")
        self._client = None

    def __enter__(self):
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        return self

    def __exit__(self, *_):
        if self._client:
            with suppress(nats.errors.Error, OSError):
                self._portal.call(self._client.close)
        self._stack.close()

    def call(self, action):
        """Runs `await action(jetstream)`."""

        async def ignore(_error):
            pass

        async def run():
            if not (self._client and self._client.is_connected):
                self._client = await nats.connect(self._servers, allow_reconnect=False, error_cb=ignore)
            try:
                return await action(self._client.jetstream())
            except (NotFoundError, nats.errors.TimeoutError, nats.errors.ConnectionClosedError) as error:
                raise AssertionError(f"NATS: {error!r}") from error

        return self._portal.call(run)

    def publish(self, subject, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.call(lambda js: js.publish(subject, data, headers=headers))

    def messages(self, stream, subjects=">", after=0):
        async def read(js):
            found, sequence = [], after
            with suppress(NotFoundError):
                while True:
                    found.append(await js.get_msg(stream, seq=sequence + 1, subject=subjects, next=True))
                    sequence = found[-1].seq
            return found

        return self.call(read)

    def last(self, stream, subject):
        messages = self.messages(stream, subject)
        return json.loads(messages[-1].data) if messages else None

    def last_sequence(self, stream, subjects):
        """Of the newest message that is still there, or 0."""

        async def read(js):
            with suppress(NotFoundError):
                return (await js.get_last_msg(stream, subjects)).seq
            return 0

        return self.call(read)

    def stream(self, name):
        return self.call(lambda js: js.stream_info(name))

    def consumer(self, stream, name):
        return self.call(lambda js: js.consumer_info(stream, name))
