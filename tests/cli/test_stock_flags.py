import pytest

from clusterd.cli.stock_flags import FlagError, translate


@pytest.fixture
def pod(tmp_path):
    return {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "POD_IP": "127.0.0.1",
        "CLUSTERD_SITE_CONFIG_DIR": str(tmp_path / "site"),
        "CLUSTERD_LOG_FILE": str(tmp_path / "logs" / "clusterd.log"),
    }


def settings(line, environ):
    words = translate(line.split(), environ, interactive=False)
    assert words[:3] == ["serve", "--platform", "kubernetes"]
    assert set(words[3::2]) == {"--set"}
    return dict(word.split("=", 1) for word in words[4::2])


def test_every_flag_in_each_spelling(pod, tmp_path):
    line = (
        f"-logFile={tmp_path}/a.log --logLevel -1 -maxAge 30 --maxBackups=5 -useProxy"
        " --enable-healthz=true -healthz-address=11253 -tls-cert-file c -tls-private-key-file=k"
    )
    assert settings(line, pod) == {
        "log_file": f"{tmp_path}/a.log",
        "log_level": "debug",
        "log_retention": "30d",
        "log_max_files": "5",
        "address": "127.0.0.1",
        "liveness_port": "11253",
        "liveness_cert_file": "c",
        "liveness_key_file": "k",
        "database": f"sqlite:///{tmp_path}/clusterd.db",
    }


def test_the_health_port_is_off_unless_enabled(pod):
    assert "liveness_port" not in settings("-healthz-address=11253 -enable-healthz=false", pod)
    assert settings("-enable-healthz", pod)["liveness_port"] == "11251"


def test_the_database_goes_to_the_site_folder_unless_one_lies_beside_the_log(pod, tmp_path):
    (tmp_path / "site").mkdir()
    assert settings("", pod)["database"] == f"sqlite:///{tmp_path}/site/clusterd.db"
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "clusterd.db").touch()
    assert settings("", pod)["database"] == f"sqlite:///{tmp_path}/logs/clusterd.db"
    assert "database" not in settings("", pod | {"CLUSTERD_DATABASE": "postgresql://db/x"})


def test_no_place_for_the_database(pod, tmp_path):
    (tmp_path / "logs").touch()
    with pytest.raises(FlagError, match="CLUSTERD_DATABASE"):
        settings("", pod)


@pytest.mark.parametrize("line", ["status --json", "--help", "serve -logLevel=0", "---logLevel=0"])
def test_our_own_command_lines_pass_through(pod, line):
    assert translate(line.split(), pod, interactive=False) == line.split()


def test_nothing_touches_a_cluster_by_accident(pod):
    assert translate([], pod, interactive=True) == []
    assert translate([], {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, interactive=False) == []
    assert translate(["-version"], {}, interactive=False) == ["--version"]
    with pytest.raises(FlagError, match="only in a pod"):
        translate(["-logLevel=0"], {}, interactive=False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-logLevel=4", "from -1 to 3"),
        ("-maxAge=week", "from 7 to 700"),
        ("-healthz-address=80", "from 1025 to 65535"),
        ("-logFile", "needs a value"),
        ("-useProxy=maybe", "true or false"),
        ("-useProxy true", "'true' is not one of"),
        ("-logLevel=0 --grpc-port=1", "'--grpc-port=1' is not one of"),
        ("-tls-cert-file=c", "go together"),
    ],
)
def test_a_wrong_flag_is_named(pod, line, cause):
    with pytest.raises(FlagError, match=cause):
        settings(line, pod)


def test_hccl_controllers_flags(pod):
    assert "rank_tables" not in settings("-logLevel=0", pod)
    assert settings("-podParallelism=32", pod)["rank_tables"] == "v2"
    del pod["POD_IP"], pod["KUBERNETES_SERVICE_HOST"]
    found = settings("--json v1 -jobParallelism 4 -kubeConfig=/etc/admin.conf -maxBackups=30", pod)
    assert found.items() >= {
        ("rank_tables", "v1"),
        ("rank_table_job_parallelism", "4"),
        ("kubeconfig", "/etc/admin.conf"),
    }
    assert translate(["-h"], pod, interactive=False) == ["--help"]
    assert translate(["--json", "status"], pod, interactive=False) == ["--json", "status"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-json=v3", "v1 or v2"),
        ("-jobParallelism=0", "1 to 32"),
        ("-podParallelism=33", "1 to 32"),
        ("-json=v2 -maxBackups=31", "1 to 30"),
    ],
)
def test_hccl_controllers_ranges(pod, line, cause):
    with pytest.raises(FlagError, match=cause):
        settings(line, pod)
