"""Rules 19 to 34: whether the job recovers as its author means it to."""

from clusterd.core.model.policy import SubHealth
from clusterd.lint.findings import Complaints, Rules, error, shown, use_one_of, warning
from clusterd.lint.subject import Job, section_of
from clusterd.workloads import policy
from clusterd.workloads.documents import Field
from clusterd.workloads.kinds.ascend_job import AscendJob
from clusterd.workloads.kinds.deployment import Deployment
from clusterd.workloads.kinds.volcano_job import VolcanoJob
from clusterd.workloads.templates import DEFAULT_GRACE_PERIOD
from clusterd.workloads.variables import CHECKS

_VALUES = {
    "fault-scheduling": ("grace", "force", "off", "external-grace", "external-force"),
    "pod-rescheduling": ("on", "off"),
    "process-recover-enable": ("on", "off", "pause"),
    "subHealthyStrategy": tuple(SubHealth),
}
_GRACE_PERIOD = "terminationGracePeriodSeconds"
_TASKD_PORT = 9601


def _known_values(job: Job) -> Complaints:
    """Recovery labels have known values, and `clusterd/protect` does not stand beside them."""
    for key, values in _VALUES.items():
        for field in job.everywhere(key):
            if (value := field.rendered()) not in values:
                cause = f"{key} is {shown(value)}, which leaves it off"
                yield warning(field, cause, use_one_of(value, values))
    for field in job.everywhere(policy.PROTECT):
        if (value := field.rendered()).lower() not in (*policy.PROTECTIONS, "off", "false"):
            cause = f"{policy.PROTECT} is {shown(value)}, which leaves the job unprotected"
            yield warning(field, cause, use_one_of(value, ("on", "off", "job", "pods")))
        elif policy.opts_in(job.manifest.settings):
            cause = f"{policy.PROTECT} has no effect beside MindCluster's recovery settings"
            yield warning(field, cause, "Remove either")


def _settings_agree(job: Job) -> Complaints:
    """The roles agree on each setting, and in an AscendJob or Volcano Job with the job's labels."""
    for key in (*policy.POLICY_LABELS, *policy.POLICY_ANNOTATIONS):
        places = job.everywhere(key)
        # The Ascend plugin joins the labels of the job and its pods. We compare only the roles.
        joins = job.kind.from_mindcluster and key in policy.POLICY_LABELS and key != policy.PROTECT
        if not joins and job.metadata[section_of(key)][key].present:
            places = [] if job.kind.from_mindcluster else places[1:]
        for field in places[1:]:
            if (value := field.rendered()) != (first := places[0].rendered()):
                joined = shown(f"{first}|{value}")
                cause = f"Label {key} has two values, which the scheduler reads as {joined}"
                if not joins:
                    used = shown(job.value(key))
                    cause = f"The roles disagree on {key}, so the server reads it as {used}"
                yield error(field, cause, "Set it on the job only")


def _misplaced(job: Job) -> Complaints:
    """Settings stand on the object where they are read, as a label or annotation as due."""
    deployment = job.kind is Deployment
    home = "spec.template.metadata" if deployment else "metadata"
    for key in (*policy.POLICY_LABELS, *policy.POLICY_ANNOTATIONS):
        due = section_of(key)
        fix = f"Move it to the job's {home}.{due}"
        for section in ("labels", "annotations"):
            for config_map in job.bystanders:
                if (field := config_map["metadata"][section][key]).present:
                    yield warning(field, f"{key} has no effect on a ConfigMap", fix)
            for metadata in job.metadatas if section != due else ():
                if (field := metadata[section][key]).present:
                    yield warning(field, f"{key} has no effect among the {section}", fix)
        if key == policy.PROTECT:  # only this server reads it, and it knows a pod's Deployment
            continue
        own = job.metadata[due][key]
        if deployment and own.present and own.text() != job.roles[0].metadata[due][key].text():
            yield warning(own, f"{key} does not reach the pods from a Deployment's metadata", fix)


def _retry_count(job: Job) -> Complaints:
    """`fault-retry-times` is a whole number from 0, and should not be over 100."""
    for field in job.everywhere("fault-retry-times"):
        count = policy.whole_number(field.rendered())
        if count is None or count < 0:
            cause = f"fault-retry-times is {shown(field.rendered())}, so the job may be ignored"
            yield error(field, cause, "Use a whole number from 0 to 100")
        elif count > 100:
            cause = f"fault-retry-times is {count}, more than MindCluster supports"
            yield warning(field, cause, "Use at most 100")


def _retries_need_never(job: Job) -> Complaints:
    """Retries go with `restartPolicy: Never` in an AscendJob or Volcano Job."""
    for role in job.roles if job.retries else ():
        field = job.manifest.restart_policy(role.parsed)
        restart = field.rendered() or job.manifest.job.default_restart_policy(role.parsed)
        cause = f"With restartPolicy {restart[:20]}, a failed container of {role.name} restarts"
        cause += " by itself, though fault-retry-times asks for rescheduling"
        if job.kind is Deployment:
            fix = "Remove fault-retry-times, or use an AscendJob"
            yield warning(job.setting("fault-retry-times"), cause, fix)
        elif restart != "Never" and job.kind.from_mindcluster:
            yield error(field, cause, "Set restartPolicy: Never")


def _needs_rescheduling(job: Job) -> Complaints:
    """Whatever needs a pod deleted has `fault-scheduling` set to `grace` or `force`."""
    asked = {
        "fault-retry-times": job.retries > 0,
        "pod-rescheduling": job.value("pod-rescheduling") == "on",
        "recover-strategy": bool(job.value("recover-strategy")),
        "subHealthyStrategy": job.value("subHealthyStrategy") in {*SubHealth} - {SubHealth.IGNORE},
    }
    for key, is_on in asked.items():
        if is_on and not job.reschedules:
            cause = f"{key} needs faulty pods to be deleted, and nothing deletes them"
            yield warning(job.setting(key), cause, "Set label fault-scheduling to grace or force")


def _volcano_actions(job: Job, event: str) -> list[Field]:
    """Returns the action that each task of a Volcano Job takes on the event."""
    parsed, absent = job.manifest.job, Field(None, job.spec["policies"].line)
    reactions = (
        parsed.reactions(event)
        if isinstance(parsed, VolcanoJob) and not job.manifest.errors
        else ()
    )
    return [job.manifest.field_of(reaction, absent)["action"] for reaction in reactions]


def _volcano_on_failure(job: Job) -> Complaints:
    """A Volcano Job with retries answers `PodFailed` with `Ignore` or `RestartTask`."""
    for action in _volcano_actions(job, "PodFailed"):
        if job.retries and action.rendered() not in ("Ignore", "RestartTask"):
            cause = "Volcano deals with a failed pod before fault-retry-times can"
            yield warning(action, cause, "Use the policy {event: PodFailed, action: Ignore}")


def _volcano_on_eviction(job: Job) -> Complaints:
    """A Volcano Job with `pod-rescheduling` does not answer `PodEvicted` with `RestartJob`."""
    for action in _volcano_actions(job, "PodEvicted"):
        if job.value("pod-rescheduling") == "on" and action.rendered() == "RestartJob":
            cause = "Volcano restarts the whole job when pod-rescheduling deletes one pod"
            yield warning(action, cause, "Remove the policy for PodEvicted")


def _grace_period(job: Job) -> Complaints:
    """With `grace`, the pods' grace period is over 0 and under `grace-over-time`."""
    limit = job.grace_over_time
    for role in job.roles if job.value("fault-scheduling") == "grace" else ():
        field = role.pod[_GRACE_PERIOD]
        seconds = field.integer() if field.present else DEFAULT_GRACE_PERIOD
        if not 0 < (seconds or 0) < limit:
            cause = f"{_GRACE_PERIOD} is {seconds}, so the last checkpoint may be cut off"
            yield warning(field, cause, f"Keep it above 0 and below grace-over-time, {limit:g}")


def _force_period(job: Job) -> Complaints:
    """With `force`, the pods ask for no grace period."""
    for role in job.roles if job.value("fault-scheduling") == "force" else ():
        if (seconds := (field := role.pod[_GRACE_PERIOD]).integer() or 0) > 0:
            cause = f"{_GRACE_PERIOD} is {seconds}, but force deletes a pod at once"
            yield warning(field, cause, "Remove it, or set fault-scheduling to grace")


def _host_network(job: Job) -> Complaints:
    """`force`, `pod-rescheduling` and `hostNetwork` are not all on."""
    if job.value("fault-scheduling") == "force" and job.value("pod-rescheduling") == "on":
        for role in job.roles:
            if (field := role.pod["hostNetwork"]).flag():
                cause = "MindCluster does not support hostNetwork with force and pod-rescheduling"
                yield warning(field, cause, "Set fault-scheduling to grace, or drop hostNetwork")


def _budgets_agree(job: Job) -> Complaints:
    """`fault-retry-times` equals a finite `maxRetry` or `backoffLimit`."""
    name, limit = job.kind.limit_name, job.manifest.job.restart_limit() or 0
    if job.retries and not job.manifest.errors and 0 < limit != job.retries:
        cause = (
            f"fault-retry-times is {job.retries} and {name} is {limit},"
            f" so rescheduling stops at {min(limit, job.retries)}"
        )
        yield warning(job.setting("fault-retry-times"), cause, "Make them equal")


def _strategy_words(job: Job) -> Complaints:
    """`recover-strategy` is known words and commas, with no space."""
    for field in job.everywhere("recover-strategy"):
        for word in policy.strategy_words(field.rendered()):
            if word not in policy.STRATEGY_WORDS:
                cause = f"recover-strategy drops the unknown word {shown(word)}"
                yield error(field, cause, use_one_of(word, policy.STRATEGY_WORDS))
        if any(char.isspace() for char in field.text()):
            cause = "recover-strategy holds a space, and MindCluster drops the word beside it"
            yield error(field, cause, "Separate the words by commas alone")


def _strategy_supported(job: Job) -> Complaints:
    """Process-level recovery has a strategy, and a framework or launcher that supports it."""
    strategy = job.setting("recover-strategy")
    words = policy.strategy_words(job.value("recover-strategy"))
    if job.value("process-recover-enable") == "on" and not words:
        cause = "process-recover-enable is on, with no strategy to recover by"
        yield warning(job.setting("process-recover-enable"), cause, "Add recover-strategy")
    used = {"recover-strategy": strategy} if words else {}
    if job.value("subHealthyStrategy") == SubHealth.HOT_SWITCH:
        used["hotSwitch"] = job.setting("subHealthyStrategy")
    for name, field in used.items():
        if job.is_launched and name == "recover-strategy":
            if not job.kind.strategy_turns_on and job.value("process-recover-enable") != "on":
                cause = "recover-strategy alone does not turn recovery on in this kind of job"
                yield warning(field, cause, 'Add the label process-recover-enable: "on"')
        elif job.kind is not AscendJob or job.manifest.framework == "tensorflow":
            cause = f"The operator prepares {name} only in a PyTorch or MindSpore AscendJob"
            yield warning(field, cause, "Remove it, or make the job one")
    if "elastic-training" in words and job.manifest.framework != "pytorch":
        yield warning(strategy, "elastic-training works only with PyTorch", "Remove that word")


def _timeouts(job: Job) -> Complaints:
    """`wait-reschedule-timeout` is 30 to 270, and `MINDIO_WAIT_MINDX_TIME` 1 to 3600."""
    for field in job.everywhere("wait-reschedule-timeout"):
        if not 30 <= (policy.whole_number(field.rendered()) or 0) <= 270:
            cause = f"wait-reschedule-timeout is {shown(field.rendered())}, so 270 is used instead"
            yield warning(field, cause, "Give seconds from 30 to 270")
    name = "MINDIO_WAIT_MINDX_TIME"
    for field in (entry["value"] for role in job.roles for entry in role.variables(name)):
        if field.present and "$(" not in field.text() and (wrong := CHECKS[name](field.text())):
            cause = f"{name} is {shown(field.text())}, so its default is used instead"
            yield warning(field, cause, f"It {wrong}")


def _agents_can_connect(job: Job) -> Complaints:
    """With `recover-strategy` and no launcher, each role has `POD_IP`, `TTP_PORT` and port 9601."""
    for role in job.roles if job.value("recover-strategy") else ():
        lacking = [] if role.variables("POD_IP") else ["POD_IP (from status.podIP)"]
        imports = any(container["envFrom"].items for container in role.containers)
        if not (imports or role.variables("TTP_PORT")):
            lacking.append("TTP_PORT")
        if all(port["containerPort"].integer() != _TASKD_PORT for port in role.ports()):
            lacking.append(f"container port {_TASKD_PORT}")
        if lacking and not role.is_launched:
            cause = f"MindIO and TaskD cannot connect in {role.name}, as recover-strategy needs"
            yield warning(role.pod["containers"], cause, f"Add {', '.join(lacking)}")


RULES: Rules = {
    19: _known_values,
    20: _settings_agree,
    21: _misplaced,
    22: _retry_count,
    23: _retries_need_never,
    24: _needs_rescheduling,
    25: _volcano_on_failure,
    26: _volcano_on_eviction,
    27: _grace_period,
    28: _force_period,
    29: _host_network,
    30: _budgets_agree,
    31: _strategy_words,
    32: _strategy_supported,
    33: _timeouts,
    34: _agents_can_connect,
}
