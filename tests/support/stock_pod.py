"""What MindCluster's own manifest gives its ClusterD."""

STOCK_ROLE = [
    ([""], "pods", "get list watch update patch"),
    ([""], "configmaps", "get list watch create update patch delete"),
    ([""], "nodes", "get list watch patch"),
    ([""], "nodes/status", "get patch"),
    (
        ["scheduling.volcano.sh", "scheduling.incubator.k8s.io"],
        "podgroups",
        "get list watch update patch",
    ),
    (["batch.volcano.sh"], "jobs", "get list watch update delete"),
    (["mindxdl.gitee.com"], "ascendjobs", "get list watch update"),
    ([""], "services", "get"),
    (["batch"], "jobs", "get"),
    ([""], "events", "list"),
]


def grant_stock_role(plane):
    """Returns the account's token."""
    account = {"name": "clusterd", "namespace": "mindx-dl"}
    rules = [
        {"apiGroups": groups, "resources": [resource], "verbs": verbs.split()}
        for groups, resource, verbs in STOCK_ROLE
    ]
    role = {"name": "pods-clusterd-role"}
    plane.admin.create({"kind": "ServiceAccount", "metadata": account})
    plane.admin.create({"kind": "ClusterRole", "metadata": role, "rules": rules})
    binding = {
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "pods-clusterd-rolebinding"},
        "subjects": [{"kind": "ServiceAccount", **account}],
        "roleRef": {"kind": "ClusterRole", **role},
    }
    plane.admin.create(binding)
    path = "/api/v1/namespaces/mindx-dl/serviceaccounts/clusterd/token"
    return plane.admin.http.post(path, json={"spec": {}}).json()["status"]["token"]


def stock_arguments(logs, health_port):
    arguments = [f"-logFile={logs}/clusterd.log", "-logLevel=0"]
    return [*arguments, "--enable-healthz=true", f"--healthz-address={health_port}"]
