"""The install that the options describe."""

import os
from typing import NamedTuple

from tokenherd.cli.preflight.files import manifests_at
from tokenherd.cli.preflight.helm import HelmFailed, installed_release, render
from tokenherd.cli.preflight.question import Question
from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import Kinds, Verdict
from tokenherd.model.snapshot import Json
from tokenherd.preflight.installers import (
    dropped_by_upgrade,
    helm_requests,
    kubectl_requests,
    manager_requests,
    owner_request,
    removal_requests,
)
from tokenherd.preflight.kinds import with_definitions
from tokenherd.preflight.manifests import Manifest, read_manifests
from tokenherd.preflight.needs import Needs, Placed, as_replaced, definitions_in, needs_of, place
from tokenherd.preflight.rbac import Rbac
from tokenherd.preflight.rights import Rights


class Install:
    def __init__(
        self, question: Question, manifests: list[Manifest], namespace: str, kinds: Kinds, kube_version: str
    ) -> None:
        """`manifests` are those of -f."""
        definitions = definitions_in(manifests_at(question.crds))
        if question.crds and not definitions:
            raise TokenherdError(
                f"--crds: there is no CustomResourceDefinition in {', '.join(question.crds)}"
            )
        self._kinds = with_definitions(kinds, definitions + definitions_in(manifests))
        self._question = question
        self._namespace = namespace
        self._warnings: list[str] = []
        rendered, release = [], self._installed_release()
        if question.chart:
            chart = render(question, namespace, self._kinds, kube_version, is_upgrade=bool(release))
            rendered = read_manifests([chart], may_be_empty=bool(release))
        self.bundle: list[Placed] = place(manifests + rendered, namespace, self._kinds)
        self._of_files, self._of_chart = self.bundle[: len(manifests)], self.bundle[len(manifests) :]
        installed = read_manifests([release], may_be_empty=True) if release else []
        self._dropped = dropped_by_upgrade(place(installed, namespace, self._kinds), self._of_chart)

    def _installed_release(self) -> tuple[str, bytes] | None:
        if not self._question.chart or self._question.rbac:
            return None
        try:
            return installed_release(self._question, self._namespace)
        except HelmFailed as error:
            if "forbidden" not in str(error):
                raise
            self._warnings.append(
                "you may not read Helm's release records, so what an upgrade would delete is not counted"
            )
            return None

    def needs(self, rbac: Rbac) -> Needs:
        question, needs = self._question, needs_of(self.bundle, rbac)
        if question.chart:
            driver = os.environ.get("HELM_DRIVER", "")
            needs.requests.extend(
                helm_requests(self._of_chart, question.release_name, self._namespace, driver)
            )
        needs.requests.extend(removal_requests(self._dropped))
        needs.requests.extend(
            manager_requests(self.bundle) if question.manager else kubectl_requests(self._of_files)
        )
        needs.warnings.extend(self._warnings)
        if owner := question.owner_parts:
            needs.requests.append(owner_request(*owner, self._namespace, self._kinds))
        return needs

    def rights(self, rbac: Rbac) -> Rights:
        return Rights(self._question.subject, rbac, as_replaced(rbac, self.bundle, self._dropped))

    def own_namespaces(self) -> dict[str, Json]:
        """The metadata of those that the install makes. Helm takes over only what bears its marks."""
        namespaces = {}
        for position, each in enumerate(self.bundle):
            if each.is_namespace and each.name:
                labels = dict(each.manifest.metadata.labels or {})
                annotations = dict(each.manifest.metadata.annotations or {})
                if position >= len(self._of_files):
                    labels["app.kubernetes.io/managed-by"] = "Helm"
                    annotations["meta.helm.sh/release-name"] = self._question.release_name
                    annotations["meta.helm.sh/release-namespace"] = self._namespace
                fields = {"labels": labels, "annotations": annotations}
                namespaces[each.name] = {key: value for key, value in fields.items() if value}
        return namespaces


class Finding(NamedTuple):
    verdict: Verdict
    objects: int
    absent_namespaces: dict[str, Json]  # For --fix.
