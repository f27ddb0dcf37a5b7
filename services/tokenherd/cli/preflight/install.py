"""The install that the options describe."""

import os
from typing import NamedTuple

from tokenherd.cli.preflight.files import manifests_at
from tokenherd.cli.preflight.helm import HelmFailed, installed_release, render
from tokenherd.cli.preflight.options import Options
from tokenherd.model.errors import TokenherdError
from tokenherd.model.marks import MANAGED_BY
from tokenherd.model.objects import Json
from tokenherd.model.permissions import Kinds, Verdict
from tokenherd.preflight.input.kinds import with_definitions
from tokenherd.preflight.input.manifests import Manifest, read_manifests
from tokenherd.preflight.rbac.evaluator import Evaluator
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.preflight.required.installers import (
    dropped_by_upgrade,
    helm_requests,
    kubectl_requests,
    manager_requests,
    owner_request,
    removal_requests,
)
from tokenherd.preflight.required.permissions import (
    Placed,
    Required,
    as_replaced,
    definitions_in,
    place,
    required_by,
)


class Install:
    def __init__(
        self, options: Options, manifests: list[Manifest], namespace: str, kinds: Kinds, kube_version: str
    ) -> None:
        """`manifests` are those of -f."""
        definitions = definitions_in(manifests_at(options.crds))
        if options.crds and not definitions:
            raise TokenherdError(f"--crds: there is no CustomResourceDefinition in {', '.join(options.crds)}")
        self._kinds = with_definitions(kinds, definitions + definitions_in(manifests))
        self._options = options
        self._namespace = namespace
        self._warnings: list[str] = []
        rendered, release = [], self._installed_release()
        if options.chart:
            chart = render(options, namespace, self._kinds, kube_version, is_upgrade=bool(release))
            rendered = read_manifests([chart], may_be_empty=bool(release))
        self.bundle: list[Placed] = place(manifests + rendered, namespace, self._kinds)
        self._of_files, self._of_chart = self.bundle[: len(manifests)], self.bundle[len(manifests) :]
        installed = read_manifests([release], may_be_empty=True) if release else []
        self._dropped = dropped_by_upgrade(place(installed, namespace, self._kinds), self._of_chart)

    def _installed_release(self) -> tuple[str, bytes] | None:
        if not self._options.chart or self._options.rbac:
            return None
        try:
            return installed_release(self._options, self._namespace)
        except HelmFailed as error:
            if "forbidden" not in str(error):
                raise
            self._warnings.append(
                "you may not read Helm's release records, so what an upgrade would delete is not counted"
            )
            return None

    def required(self, rbac: Rbac) -> Required:
        options, required = self._options, required_by(self.bundle, rbac)
        if options.chart:
            driver = os.environ.get("HELM_DRIVER", "")
            required.requests.extend(
                helm_requests(self._of_chart, options.release_name, self._namespace, driver)
            )
        required.requests.extend(removal_requests(self._dropped))
        required.requests.extend(
            manager_requests(self.bundle) if options.manager else kubectl_requests(self._of_files)
        )
        required.warnings.extend(self._warnings)
        if owner := options.owner_parts:
            required.requests.append(owner_request(*owner, self._namespace, self._kinds))
        return required

    def evaluator(self, rbac: Rbac) -> Evaluator:
        return Evaluator(self._options.subject, rbac, as_replaced(rbac, self.bundle, self._dropped))

    def own_namespaces(self) -> dict[str, Json]:
        """The metadata of those that the install makes. Helm adopts only what is labelled as its own."""
        namespaces = {}
        for position, each in enumerate(self.bundle):
            if each.is_namespace and each.name:
                labels = dict(each.manifest.metadata.labels or {})
                annotations = dict(each.manifest.metadata.annotations or {})
                if position >= len(self._of_files):
                    labels[MANAGED_BY] = "Helm"
                    annotations["meta.helm.sh/release-name"] = self._options.release_name
                    annotations["meta.helm.sh/release-namespace"] = self._namespace
                fields = {"labels": labels, "annotations": annotations}
                namespaces[each.name] = {key: value for key, value in fields.items() if value}
        return namespaces


class Result(NamedTuple):
    verdict: Verdict
    objects: int
    absent_namespaces: dict[str, Json]  # For --fix.
