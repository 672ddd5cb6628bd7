"""`make manifests`: writes the files of this folder that follow from others."""

import json

import msgspec

from clusterd.noded.config import Config
from clusterd.settings.model import NAMES
from clusterd.workloads.kinds import KINDS
from tests.support import chart

SCHEMA = chart.CHART / "values.schema.json"
JOB_KINDS = chart.CHART / "job-kinds.yaml"
MANIFESTS = {"default": (), "mindcluster": ("mindcluster",), "replicas": ("replicas",)}
# These have values of their own, or the chart's ports, probes and volumes depend on them.
RESERVED = {
    *("platform", "kubeconfig", "reschedule", "rank_tables", "database", "job_dir"),
    *("address", "grpc_port", "grpc_tls_port", "http_port"),
    *("tls_cert_file", "tls_key_file", "tls_client_ca_file", "http_tls"),
    *("service_accounts", "token_secrets_file", "operator_token", "webhook_url"),
    *("managed_secret", "repair", "redfish_credentials_file", "redfish_ca_file"),
}


def schema():
    """Returns the chart's schema, with the names of the settings and of the agent's keys."""
    whole = json.loads(SCHEMA.read_text())
    settings, agent = whole["properties"]["settings"], whole["properties"]["agent"]["properties"]
    settings["propertyNames"]["enum"] = sorted(set(NAMES) - RESERVED)
    keys = [field.encode_name for field in msgspec.structs.fields(Config)]
    agent["config"]["propertyNames"]["enum"] = sorted(keys)
    return json.dumps(whole, indent=2) + "\n"


def job_kinds():
    """Returns the role's rules for the workload kinds. MindCluster's need `get`, for lint."""
    lines = ["# The kinds of job, from clusterd/workloads/kinds by `make manifests`."]
    for kind in KINDS:
        lines += [
            f"- apiGroups: [{json.dumps(kind.resource.group)}]",
            f"  resources: [{kind.resource.plural}]",
            f"  verbs: [{'get, ' if kind.from_mindcluster else ''}list, watch]",
        ]
    return "\n".join([*lines, ""])


def manifest_path(name):
    return chart.ROOT / "deploy" / "manifests" / f"{name}.yaml"


def manifest(name):
    # Versions of Helm differ in the blank lines that they leave.
    lines = filter(str.strip, chart.render(files=MANIFESTS[name]).text.splitlines())
    return "\n".join(["# Rendered from deploy/chart by `make manifests`.", *lines, ""])


if __name__ == "__main__":
    SCHEMA.write_text(schema())
    JOB_KINDS.write_text(job_kinds())
    for each in MANIFESTS:
        manifest_path(each).write_text(manifest(each))
