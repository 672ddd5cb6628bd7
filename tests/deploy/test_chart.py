"""What the chart renders, and what it refuses."""

import pytest
import yaml

import clusterd
from clusterd import settings
from clusterd.noded import config as agent_config
from clusterd.settings.model import AllSettings
from deploy import render as rendering
from tests.support import chart
from tests.support.chart import CHART, ROOT, HelmError, helm, render
from tests.support.chart_cases import CASES, SECRETS, every_case, release


def loaded(case, home):
    _, env = release(case).server.process(home, secrets=SECRETS)
    return settings.load({}, environ=env), env


def rights(of):
    return {
        (verb, resource)
        for rule in of.find("ClusterRole")["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
    }


def test_the_rendered_files_are_fresh():
    assert rendering.SCHEMA.read_text() == rendering.schema(), "run `make manifests`"
    assert rendering.JOB_KINDS.read_text() == rendering.job_kinds(), "run `make manifests`"
    for name in rendering.MANIFESTS:
        stored = rendering.manifest_path(name).read_text()
        assert stored == rendering.manifest(name), "run `make manifests`"
    assert AllSettings.model_fields.keys() >= rendering.RESERVED
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == clusterd.__version__


@every_case
def test_lint(case):
    values, files = CASES[case]
    assert "0 chart(s) failed" in helm(
        "lint", CHART, "--strict", *chart.value_files(*files), values=values
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("reschedul: on", "reschedul"),
        ("reschedule: always", "'off', 'auto', 'on'"),
        ("repair: on", "repair=on needs reschedule"),
        ("spares: {count: 1}", "spares need reschedule"),
        ("redfish: {secret: bmc}", "goes with settings.redfish_url"),
        ("settings: {redfish_networks: 127.0.0.0/8}", "redfish.secret goes with"),
        ("server: {replica: 2}", "replica"),
        ("settings: {probatoin: 1h}", "probatoin"),
        ("settings: {operator_token: in-plain-sight}", "operator_token"),
        ("agent: {config: {mount: [/]}}", "mount"),
        ("networkPolicy: {httpFrom: [{}]}", "httpFrom"),
        ("server: {replicas: 2}", "SQLite takes one server"),
        ("storage: {kind: none}", "would lose the SQLite file"),
        ("storage: {kind: hostPath}", "needs storage.hostPath"),
        ("storage: {kind: hostPath, hostPath: /data}", "server.nodeSelector"),
        ("tls: {clientSecret: callers}", "needs tls.secret"),
        ("monitoring: {alerts: true}", "monitoring.scrape"),
    ],
)
def test_wrong_values_are_refused(values, cause):
    with pytest.raises(HelmError, match=cause):
        render(values)


@every_case
def test_the_server_knows_every_variable_and_listens_where_the_chart_says(case, tmp_path):
    chosen, env = loaded(case, tmp_path)
    names = {name[9:].lower() for name in env if name.startswith("CLUSTERD_")}
    assert names <= chosen.model_fields_set
    assert chosen.archive_folder.is_relative_to(tmp_path)

    ports = {"http": chosen.http_port, "grpc-tls": chosen.grpc_tls_port}
    ports |= {"grpc": chosen.grpc_port} if chosen.cleartext != "off" else {}
    container = release(case).server.container
    assert {port["name"]: port["containerPort"] for port in container["ports"]} == ports
    if release(case).find("Service", "clusterd-grpc-svc"):
        services = [body for body in release(case).objects if body["kind"] == "Service"]
        assert {p["name"]: p["port"] for each in services for p in each["spec"]["ports"]} == ports
    if policy := release(case).find("NetworkPolicy", "clusterd-server"):
        opened = {port["port"] for rule in policy["spec"]["ingress"] for port in rule["ports"]}
        assert opened == set(ports.values())
    scheme = "HTTPS" if chosen.tls_cert_file and chosen.http_tls else "HTTP"
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert container[probe]["httpGet"] == {"path": "/livez", "port": "http", "scheme": scheme}


def test_values_arrive_as_they_were_meant(tmp_path):
    chosen, _ = loaded("unusual", tmp_path)
    assert (chosen.reschedule, chosen.max_connections) == ("on", 2_000_000)
    assert (chosen.isolation_cap, chosen.anonymous_view, chosen.http_tls) == ("5%", True, False)
    assert chosen.operator_token.get_secret_value() == SECRETS["ours"]["token"]
    unusual = release("unusual")
    assert '"/rules/$$(POD_NAME).yaml"' in unusual.text
    assert unusual.server.container["image"] == "team/clusterd:20261225"

    (tmp_path / "site.yaml").write_text(unusual.find("ConfigMap")["data"]["site.yaml"])
    site = agent_config.load(tmp_path / "site.yaml")
    assert (set(site.levels), site.mounts) == ({"119", "80E01801"}, ("/", "/scratch"))
    annotations = [
        r.agent.template["metadata"]["annotations"] for r in (unusual, release("default"))
    ]
    assert len({each["clusterd/config"] for each in annotations}) == 2


@pytest.mark.parametrize(
    ("mode", "section", "reset", "reboot"),
    [
        ("off", "{}", (), ()),
        ("on", "{}", "built-in", "built-in"),
        ("dry-run", "{check: [test]}", "built-in", "built-in"),
        ("on", "{reset: off, reboot: [touch, /a]}", (), ("touch", "/a")),
        ("on", "{reboot: []}", "built-in", ()),
    ],
)
def test_what_the_agents_may_repair(mode, section, reset, reboot, tmp_path):
    config = "{}" if section == "{}" else f"{{repair: {section}}}"
    made = render(f"{{reschedule: on, repair: {mode}, agent: {{config: {config}}}}}")
    (tmp_path / "site.yaml").write_text(made.find("ConfigMap")["data"]["site.yaml"])
    repair = agent_config.load(tmp_path / "site.yaml").repair
    assert (repair.reset, repair.reboot) == (reset, reboot)
    assert (made.agent.template == release("default").agent.template) == (mode == "off")
    # What `nsenter` needs.
    assert made.agent.pod["hostPID"]
    assert made.agent.container["securityContext"]["privileged"]


def test_each_mode_has_only_its_own_rights():
    default = rights(release("default"))
    rescheduling = {("delete", "pods"), ("patch", "pods/status"), ("create", "pods/eviction")}
    replicas = {("get", "pods"), ("get", "podgroups")}
    assert {resource for verb, resource in default if verb == "delete"} == {"configmaps"}
    assert not {word for right in default for word in right} & {"*", "secrets", "update"}
    assert rights(release("replicas")) ^ default == replicas
    assert rights(release("unusual")) ^ default == rescheduling | {("get", "pods/log")}
    assert rights(release("secure")) ^ default == rescheduling | replicas
    janitor = {(verb, "rebootnodes") for verb in ("get", "create", "delete")}
    assert rights(release("repair")) ^ default == rescheduling | janitor
    dry_run = render("{repair: dry-run, settings: {reboot_by_janitor: true}}")
    assert rights(dry_run) == default
    (rule,) = release("default").find("Role")["rules"]
    assert rule["resourceNames"] == [release("default").find("Secret")["metadata"]["name"]]
    assert not release("secure").find("Role")


@every_case
def test_it_is_closed_and_holds_no_key(case, tmp_path):
    chosen, _ = loaded(case, tmp_path)
    assert chosen.cleartext != "open"
    assert chosen.managed_secret or (chosen.token_secrets_file and chosen.tls_cert_file)
    assert not {"data", "stringData"} & (release(case).find("Secret") or {}).keys()


def test_agents_have_a_tls_port_beside_mindclusters_service():
    beside = release("mindcluster-agents")
    assert "--server=clusterd-agents.mindx-dl.svc" in beside.agent.container["args"]
    service = beside.find("Service", "clusterd-agents")["spec"]
    assert service["selector"].items() <= beside.server.template["metadata"]["labels"].items()
    assert service["ports"] == [{"name": "grpc-tls", "port": 8898}]


def test_the_agent_leaves_a_node_only_when_the_gpu_operator_says_so():
    pod = release("default").agent.template["spec"]
    required = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    rule = {"key": "nvidia.com/gpu.deploy.client", "operator": "NotIn"}
    rule |= {"values": ["paused-for-driver-upgrade", "false"]}
    assert required["nodeSelectorTerms"] == [{"matchExpressions": [rule]}]
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux"}


def test_sqlite_never_has_two_servers_and_replicas_outlast_a_drain():
    single, replicas = release("default"), release("replicas")
    assert single.server.body["spec"]["strategy"] == {"type": "Recreate"}
    assert not single.find("PodDisruptionBudget")
    assert replicas.server.body["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    budget = replicas.find("PodDisruptionBudget")["spec"]
    assert budget["selector"] == replicas.server.body["spec"]["selector"]
    assert replicas.find("PersistentVolumeClaim")["spec"]["accessModes"] == ["ReadWriteMany"]


def test_alerts_are_those_of_the_rule_file_and_find_their_job():
    watched = render("monitoring: {scrape: true, alerts: true, endpoint: {interval: 15s}}")
    rules = yaml.safe_load((ROOT / "deploy" / "alerts.yaml").read_text())
    assert watched.find("PrometheusRule")["spec"] == rules
    monitor = watched.find("ServiceMonitor")["spec"]
    (labels,) = (
        body["metadata"]["labels"]
        for body in watched.objects
        if body["kind"] == "Service"
        and monitor["selector"]["matchLabels"].items() <= body["metadata"]["labels"].items()
    )
    assert labels[monitor["jobLabel"]] == "clusterd"
    token = {"credentials": {"name": "clusterd-keys", "key": "metrics-token"}}
    plain = {"port": "http", "scheme": "http"}
    assert monitor["endpoints"] == [plain | {"interval": "15s", "authorization": token}]
    own = render("monitoring: {scrape: true, endpoint: {bearerTokenFile: /t}}")
    assert own.find("ServiceMonitor")["spec"]["endpoints"] == [plain | {"bearerTokenFile": "/t"}]
