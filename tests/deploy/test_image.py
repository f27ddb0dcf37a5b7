"""The chart's services, run from the image that `make test-image` has built."""

import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.chart import install, pick
from tests.support.containers import Pods
from tests.support.herd import Herd, Service
from tests.support.kube import Kube
from tests.support.waiting import eventually
from tokenherd.sandbox import Sandbox

ROOT = os.environ.get("TOKENHERD_TEST_IMAGE_ROOT")
ACCOUNT = "run/secrets/kubernetes.io/serviceaccount"  # /var/run is a link to /run.
# An overlay with no upper folder is read-only. The mounts end with the process.
ENTER = """
set -e
mount -t overlay overlay -o "ro,lowerdir=$1:$2" "$3"
mount -t proc proc "$3/proc"
mount --rbind /dev "$3/dev"
root=$3 user=$4 && shift 4
exec chroot "$root" setpriv --reuid="${user%:*}" --regid="${user#*:}" --clear-groups \
    --no-new-privs --bounding-set=-all env -i "$@"
"""

pytestmark = pytest.mark.skipif(not ROOT, reason="`make test-image` builds the image, and runs this")


class ImagePods(Pods):
    """As a kubelet would run them: logged in by their ServiceAccount's files, with no kubeconfig."""

    def __init__(self, manifests, kube):
        super().__init__(manifests)
        self._kube = kube
        inspected = json.loads(Path(os.environ["TOKENHERD_TEST_IMAGE_CONFIG"]).read_text())
        self._image = inspected["OCIv1"]["config"]

    def run(self, name, command, environment, files, addresses):
        if command[0] != "tokenherd":
            return super().run(name, command, environment, files, addresses)
        pod = pick(self.manifests, "Deployment", command[1])["spec"]["template"]["spec"]
        user = "{runAsUser}:{runAsGroup}".format(**pod["securityContext"])
        assert user == self._image["User"] and not files
        volumes, root = self._volumes(name, pod["serviceAccountName"]), self.folder / name / "root"
        root.mkdir()
        server = urlsplit(self._kube.sandbox.server)
        environment |= {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": server.port}
        variables = [*self._image["Env"], *(f"{key}={value}" for key, value in environment.items())]
        enter = ["unshare", "--mount", "sh", "-c", ENTER, "sh", volumes, ROOT, root, user]
        inside = [*variables, *self._image["Entrypoint"], *command[1:]]
        started = Service(list(map(str, (*enter, *inside))), log=self.folder / name / "log", name=name)
        self.started.append(started)
        self.callback(started.kill)
        return started

    def _volumes(self, name, account):
        volumes = self.folder / name / "volumes"
        (volumes / ACCOUNT).mkdir(parents=True)
        login = {"token": self._kube.mint(f"tokenherd/{account}"), "ca.crt": self._kube.sandbox.ca_pem}
        for file, text in (login | {"namespace": "tokenherd"}).items():
            (volumes / ACCOUNT / file).write_text(text)
        return volumes


@pytest.fixture(scope="module")
def kube(tools):
    with Sandbox(tools, nats=False) as sandbox:
        yield Kube(sandbox)


def test_the_services_heal_a_token_as_nobody_special_on_a_read_only_root(kube):
    installed = install(kube, scanner={"enabled": True})

    with Herd(kube) as herd, ImagePods(installed, kube) as pods:
        pods.start_nats()
        services = [pods.start(service, kubeconfig="") for service in ("watcher", "reconciler", "scanner")]
        for service in services:
            service.wait_until(service.probes_pass, 60)
        token = herd.ready("default/app", bindings=[{"clusterRole": "view"}])
        kube.delete("ServiceAccount", "default/app")

        eventually(lambda: not kube.accepts(token), "the token to die")
        eventually(lambda: kube.accepts(kube.secret("default/app-token")["token"]), "a new token")
        for service in services:
            process = Path(f"/proc/{service.pid}")
            status = dict(line.split(":\t", 1) for line in (process / "status").read_text().splitlines())
            assert (status["Uid"].split(), int(status["CapEff"], 16)) == (["65532"] * 4, 0)
            assert os.statvfs(process / "root/opt/tokenherd").f_flag & os.ST_RDONLY
        assert [service.stop() for service in services] == [0, 0, 0]
        assert "Traceback" not in pods.logs()
