"""The sets of values with which the chart is tested."""

from functools import cache

import pytest

from tests.support.chart import render

SECURE = """
reschedule: auto
rankTables: v2
postgres: {secret: clusterd-postgres}
server: {replicas: 3}
tls: {secret: clusterd-tls, clientSecret: clusterd-callers}
tokens: {viewer: [monitoring/prometheus], job: ["*"], secret: clusterd-tokens}
settings: {cleartext: off, isolation_cap: 100%}
"""
UNUSUAL = """
image: {repository: team/clusterd, tag: 20261225, pullSecrets: [pull]}
reschedule: on
podLogs: false
settings: {profile: parallel, isolation_cap: 5%, max_connections: 2000000, anonymous_view: true,
           signal_spacing: 0.5, diagnosis_rules_file: /rules/$(POD_NAME).yaml}
secretSettings: {operator_token: {name: ours, key: token}, webhook_url: {name: ours, key: hook}}
storage: {className: fast, size: 1.5Ti}
tls: {secret: clusterd-tls, http: false}
server:
  podAnnotations: {team: ops}
  tolerations: [{key: ops, operator: Exists}]
  pingMeshPath: /shared/ras
  extraVolumes: [{name: rules, configMap: {name: rules}}]
  extraVolumeMounts: [{name: rules, mountPath: /rules}]
agent:
  config: {levels: {119: SeparateNPU, "80E01801": RestartNPU}, mounts: [/, /scratch]}
  runtimeClassName: nvidia
  kubeletDir: /data/kubelet/
  tolerations: []
  podAnnotations: {team: ops}
  extraVolumes: [{name: checks, hostPath: {path: /opt/checks}}]
  extraVolumeMounts: [{name: checks, mountPath: /checks}]
networkPolicy:
  grpcFrom: [{ipBlock: {cidr: 10.0.0.0/8}}]
  httpFrom: [{namespaceSelector: {matchLabels: {team: ops}}}]
"""
REPAIR = """
reschedule: on
repair: on
redfish: {secret: bmc, caSecret: bmc-authority}
settings: {reboot_by_janitor: true, redfish_url: "https://127.0.0.1:1/redfish/v1/Systems/{node}"}
"""
CASES = {
    "default": (None, ()),
    "mindcluster": (None, ("mindcluster",)),
    "replicas": (None, ("replicas",)),
    "mindcluster-replicas": (None, ("mindcluster", "replicas")),
    "mindcluster-agents": (
        "{agent: {enabled: true}, settings: {cleartext: off}}",
        ("mindcluster",),
    ),
    "secure": (SECURE, ()),
    "repair": (REPAIR, ()),
    "unusual": (UNUSUAL, ()),
    "bare": ("{storage: {kind: none}, networkPolicy: {enabled: false}}", ("replicas",)),
}
SECRETS = {
    "clusterd-postgres": {"url": "postgresql://clusterd@127.0.0.1/clusterd"},
    "ours": {"token": "t" * 32, "hook": "http://127.0.0.1/hook"},
}
every_case = pytest.mark.parametrize("case", CASES)


@cache
def release(case):
    return render(*CASES[case])
