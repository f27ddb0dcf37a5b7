"""The install that the options describe."""

import os
from typing import NamedTuple

from tokenherd.cli.preflight.files import manifests_at
from tokenherd.cli.preflight.question import Question
from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import Kinds, Verdict
from tokenherd.model.snapshot import Json
from tokenherd.preflight.installers import helm_requests, manager_requests, owner_request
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
        rendered = []
        if question.chart:
            from tokenherd.cli.preflight.helm import render

            rendered = read_manifests([render(question, namespace, self._kinds, kube_version)])
        self.bundle: list[Placed] = place(manifests + rendered, namespace, self._kinds)
        self._of_chart = self.bundle[len(manifests) :]

    def needs(self, rbac: Rbac) -> Needs:
        question, needs = self._question, needs_of(self.bundle, rbac)
        if question.chart:
            driver = os.environ.get("HELM_DRIVER", "")
            needs.requests.extend(
                helm_requests(self._of_chart, question.release_name, self._namespace, driver)
            )
        if question.manager:
            needs.requests.extend(manager_requests(self.bundle))
        if owner := question.owner_parts:
            needs.requests.append(owner_request(*owner, self._namespace, self._kinds))
        return needs

    def rights(self, rbac: Rbac) -> Rights:
        return Rights(self._question.subject, rbac, as_replaced(rbac, self.bundle))

    def own_namespaces(self) -> dict[str, Json]:
        """The metadata of those that the install makes. Helm takes over only what bears its marks."""
        namespaces = {}
        for position, each in enumerate(self.bundle):
            if each.is_namespace and each.name:
                labels = dict(each.manifest.metadata.labels or {})
                annotations = dict(each.manifest.metadata.annotations or {})
                if position >= len(self.bundle) - len(self._of_chart):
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
