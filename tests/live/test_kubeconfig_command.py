"""`tokenherd kubeconfig` says when the token that it prints is about to die."""

from tests.support.herd import tokenherd


def test_it_warns_of_a_revocation_until_that_is_carried_out(own_herd, kube, ns):
    def warns():
        done = tokenherd("kubeconfig", "app", "-n", ns, KUBECONFIG=kube.sandbox.kubeconfig)
        assert done.returncode == 0 and "token:" in done.stdout
        return "not carried out yet" in done.stderr

    own_herd.start()
    first = own_herd.ready(f"{ns}/app")
    own_herd.stop("watcher")

    kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"annotations": {"tokenherd.io/revoke": "1"}}})

    assert warns()
    own_herd.start("watcher")
    own_herd.token(f"{ns}/app", other_than=first)
    assert not warns()
