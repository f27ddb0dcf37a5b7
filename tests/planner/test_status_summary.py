"""What `status` and `plan` say of an owner that does not have what it asked for."""

import pytest

from tests.support.planner import Simulation, ref_of
from tokenherd.sources import SOURCES, installation_of


def delivered(**spec):
    cluster = Simulation("ci")
    cluster.create("ManagedToken", "ci/app", spec=spec)
    cluster.settle()
    return cluster


def summary(cluster):
    return SOURCES["managedtoken"].summary(cluster.get("ManagedToken", "ci/app"), cluster.store.now)


@pytest.mark.parametrize(
    ("change", "said", "after"),
    [
        ({"metadata": {"annotations": {"tokenherd.io/revoke": "1"}}}, "A revocation", "Ready"),
        ({"metadata": {"annotations": {"tokenherd.io/revoke-token": "id"}}}, "A revocation", "Ready"),
        ({"metadata": {"annotations": {"tokenherd.io/rotate": "1"}}}, "A rotation", "Ready"),
        ({"spec": {"disabled": True}}, "has not acted", "Disabled"),
        (
            {"spec": {"disabled": True}, "metadata": {"annotations": {"tokenherd.io/rotate": "1"}}},
            "has not acted",
            "Disabled",
        ),
    ],
)
def test_a_request_is_pending_until_it_is_handled(change, said, after):
    cluster = delivered()

    cluster.patch("ManagedToken", "ci/app", **change)
    assert summary(cluster).state == "Pending" and said in summary(cluster).message

    cluster.settle()
    assert summary(cluster).state == after


def test_a_disabled_owner_whose_token_still_works_is_failing():
    cluster = delivered()
    cluster.store.finalized.update(seen.uid for seen in cluster.all("Secret"))

    cluster.patch("ManagedToken", "ci/app", spec={"disabled": True})
    cluster.settle()

    assert summary(cluster).state == "Failing" and cluster.token("ci/app-token") in summary(cluster).message


def test_another_installations_objects_are_not_to_be_deleted():
    cluster = delivered()
    cluster.installation = installation_of("other", cluster.sources)
    cluster.lose_nats()
    cluster.settle()

    message = summary(cluster).message
    assert "Secret ci/app-token belongs to the tokenherd installation default" in message
    assert "--name default" in message and "delete" not in message.lower()


@pytest.mark.parametrize(
    ("account", "said"),
    [
        ({"namespace": "gone"}, "Namespace gone on the cluster edge does not exist"),
        ({"create": False}, "ServiceAccount ci/app on the cluster edge does not exist"),
    ],
)
def test_a_message_about_another_cluster_names_it(account, said):
    cluster = Simulation("ci", "edge:/ci")
    cluster.create("ManagedToken", "ci/app", spec={"cluster": "edge", "serviceAccount": account})
    cluster.settle()

    assert said in summary(cluster).message


def test_a_refused_binding_leaves_the_rest_of_a_definition_and_what_it_had():
    cluster = Simulation("ci")
    robot = {"kind": "ServiceAccount", "name": "robot"}
    entry = {"name": "a", "clusterRoleBindings": [{"clusterRole": "view"}]}
    cluster.create(
        "RBACDefinition", "team", rbacBindings=[entry | {"subjects": [robot | {"namespace": "ci"}]}]
    )
    cluster.settle()

    roles = [{"clusterRole": "edit", "namespace": "ci"}]
    cluster.patch(
        "RBACDefinition", "team", rbacBindings=[entry | {"subjects": [robot], "roleBindings": roles}]
    )
    cluster.settle()

    (problem,) = cluster.plans[ref_of("RBACDefinition", "team")].problems
    assert problem.reason == "Invalid" and "robot needs a namespace" in problem.message
    assert cluster.get("ClusterRoleBinding", "team-a-view").fields["subjects"][0]["namespace"] == "ci"
    assert cluster.get("RoleBinding", "ci/team-a-edit")
