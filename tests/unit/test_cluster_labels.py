"""Which clusters a selector picks, which it excludes, and of which nothing can be said."""

import msgspec
import pytest

from tokenherd.kube.clusters.registration import labels_of
from tokenherd.kube.decoding import RawObject
from tokenherd.model.api.cluster_labels import LEAVING
from tokenherd.model.api.selectors import Selector

PROD = Selector(match_labels={"env": "prod"})


def secret(cluster, annotations=None, **labels):
    labels["tokenherd.io/cluster"] = cluster
    return msgspec.convert(
        {"metadata": {"name": "s", "labels": labels, "annotations": annotations}}, RawObject
    )


@pytest.mark.parametrize(
    ("secrets", "files", "matching", "excluded"),
    [
        ([secret("a", env="prod"), secret("b", env="dev")], [], ["a"], {"b"}),
        ([secret("a", env="prod")], ["a", "b"], ["a"], {"b"}),
        ([secret("a", {LEAVING: "yes"}, env="prod")], ["a"], [], {"a"}),
        ([secret("a", env="prod"), secret("a", env="dev")], [], [], set()),
        ([secret("local", env="prod"), secret("Not_A_Name", env="prod")], [], [], set()),
    ],
)
def test_selection(secrets, files, matching, excluded):
    selection = labels_of(secrets, files).select(PROD)

    assert (list(selection.matching), selection.excluded) == (matching, excluded)


def test_the_version_follows_the_labels_and_not_their_order():
    a, b = secret("a", env="prod"), secret("b")

    assert labels_of([a, b], []).version == labels_of([b, a], []).version
    assert labels_of([a, b], []).version != labels_of([secret("a", env="dev"), b], []).version
    assert labels_of([], []).version == ""
