"""What a failed request means."""

from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.steps import Delete, Issue, Report, Step


class ClusterUnavailable(KubeError):
    """No request was sent, since the cluster is unknown or known to be down."""

    def __init__(self, cluster: str, problem: Problem) -> None:
        super().__init__(problem.message)
        self.cluster, self.problem = cluster, problem


def proves_stale(error: KubeError, step: Step) -> set[Ref]:
    """The objects that may not be as the plan took them to be. Empty if the failure is of another kind."""
    if not isinstance(error, ApiError):
        return set()
    touched = {step.ref, step.anchor, step.token.account} if isinstance(step, Issue) else {step.ref}
    if "NamespaceTerminating" in error.causes or (error.status, error.details_kind) == (404, "namespaces"):
        return {ref.its_namespace for ref in touched if ref.namespace}
    # A plain create's 404 is about something else, such as a binding's role.
    vanished = error.status == 404 and (step.seen is not None or isinstance(step, Issue))
    return touched if vanished or error.status == 409 else set()


def may_have_landed(error: KubeError) -> bool:
    return not isinstance(error, ApiError) or error.status >= 500 or error.status == 408


def unavailable_problem(error: KubeError, cluster: str) -> Problem | None:
    """For a failed read. None on the local cluster, where no status could be written either."""
    if isinstance(error, ClusterUnavailable):
        return error.problem
    if isinstance(error, ApiError) and error.status == 403:
        where = "" if cluster == LOCAL else f" on the cluster {cluster}"
        message = f"Cannot read{where}: {error}. Give tokenherd's account that right."
        return Problem(Reason.FORBIDDEN, cluster, message)
    return None if cluster == LOCAL else unreachable(cluster, error)


def unreachable(cluster: str, error: KubeError) -> Problem:
    refused = isinstance(error, ApiError) and error.status == 401
    why = (
        "it refuses tokenherd's credentials. Give it new ones"
        if refused
        else f"{error}. Check its address and the network"
    )
    return Problem(Reason.CLUSTER_UNREACHABLE, cluster, f"The cluster {cluster} cannot be used: {why}.")


def problem_from(error: KubeError, step: Step) -> Problem:
    status = error.status if isinstance(error, ApiError) else 0
    if status in (401, 403):
        reason, advice = Reason.FORBIDDEN, "Give tokenherd's account that right, or lift the limit."
    elif status in (400, 413, 422):
        reason, advice = Reason.INVALID, "Change the spec, or the policy that refuses it."
    else:
        reason, advice = Reason.WRITE_FAILED, "It is tried again."
    cause = " ".join(str(error).split())
    if isinstance(step, Issue):
        cause = cause.replace(step.anchor.name, "<anchor>")  # Or each retry would change the status.
    return Problem(reason, step.ref.key, f"Cannot {_deed(step)}: {cause}. {advice}")


def contested(step: Step) -> Problem:
    message = f"Cannot {_deed(step)}: another controller or a webhook keeps changing it. Stop that one."
    return Problem(Reason.CONFLICT, step.ref.key, message)


def _deed(step: Step) -> str:
    match step:
        case Issue():
            return f"issue a token for {step.token.account} into {step.ref}"
        case Report():
            return f"write the status of {step.ref}"
        case Delete():
            return f"delete {step.ref}"
    return f"{'update' if step.seen else 'create'} {step.ref}"
