"""Following a cluster's signing keys. When one is retired, its tokens die while all else looks fine."""

from typing import NoReturn

import anyio

from tokenherd.kube.cluster import Cluster
from tokenherd.kube.inquiries import signing_keys
from tokenherd.watcher.feed import Feed
from tokenherd.watcher.publisher import Publisher

CHECK_SECONDS = 60
RETRY_SECONDS = 10


async def follow_keys(cluster: Cluster, publisher: Publisher, feed: Feed) -> NoReturn:
    """Each minute, and whenever the feed has listed again: new keys take a restart of the API server."""
    await feed.listed.wait()
    while True:
        listed_again = feed.next_list
        if published := await signing_keys(cluster):
            await publisher.update(published.ref, published)
        with anyio.move_on_after(CHECK_SECONDS if published else RETRY_SECONDS):
            await listed_again.wait()
