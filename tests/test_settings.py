import json
import os

import pytest
from typer.testing import CliRunner

from clusterd import settings
from clusterd.cli.app import app
from clusterd.core.model.config import NodeCount, Rescheduling, Waits
from clusterd.settings.profiles import TUNED


def test_the_defaults_are_the_cores():
    config = settings.load({}, environ={}).core_config()
    assert config.waits == Waits()
    assert config.rescheduling is Rescheduling.OFF


def test_a_flag_outranks_a_variable_which_outranks_the_file(tmp_path):
    file = tmp_path / "clusterd.yaml"
    file.write_text("grpc_port: 1\nhttp_port: 1\nsettle_window: 1\n")
    environ = {"CLUSTERD_GRPC_PORT": "2", "CLUSTERD_HTTP_PORT": "2"}
    loaded = settings.load({"grpc_port": 3, "http_port": None}, file, environ)
    assert (loaded.grpc_port, loaded.http_port, loaded.waits.settle_window) == (3, 2, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    file = tmp_path / "clusterd.yaml"
    text = '# 注释\r\nReschedule: on\r\nisolation-cap: 3\r\nprobation: "60"\r\nlog_level: DEBUG\r\n'
    file.write_bytes(text.encode(encoding))
    loaded = settings.load({}, file, {})
    config = loaded.core_config()
    assert (config.rescheduling, loaded.log_level) == (Rescheduling.ON, "debug")
    assert (config.limits.cap, config.limits.probation) == (NodeCount(3), 60)


def test_the_variables_of_a_kubernetes_service_are_no_settings():
    loaded = settings.load({}, environ={"CLUSTERD_GRPC_PORT": "tcp://10.96.0.7:8899"})
    assert loaded.grpc_port == 8899


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"setle_window": 1}, "no setting 'setle_window'; did you mean settle_window?"),
        ({"settle_window": -1}, "settle_window (from the command line): Input should be greater"),
        ({"settle_window": "nan"}, "settle_window (from the command line)"),
        ({"grpc_port": 70000}, "grpc_port (from the command line)"),
        ({"address": "here"}, "does not appear to be an IPv4 or IPv6 address"),
        ({"isolation_cap": "some"}, "a share such as 10%"),
        ({"heartbeat_period": 0}, "heartbeat_period (from the command line)"),
        ({"job_dir_shards": -1}, "job_dir_shards (from the command line)"),
        ({"finished_job_retention": "3 weeks"}, "finished_job_retention (from the command line)"),
        ({"CLEAN_PERIOD_DONE": 5}, "did you mean succeeded_job_retention?"),
        ({"profile": "paralel"}, "choose from none, default, high-throughput, parallel"),
    ],
)
def test_a_bad_setting_is_named(flags, complaint):
    with pytest.raises(settings.SettingsError) as refused:
        settings.load(flags, environ={})
    assert complaint in str(refused.value)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("a: [", "not valid YAML"), ("- a", "name: value"), ("probation: [1]", "name: value")],
)
def test_a_bad_file_is_named(tmp_path, text, complaint):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(settings.SettingsError, match=f"bad.yaml.*{complaint}"):
        settings.load({}, tmp_path / "bad.yaml", {})


def config(*arguments, **variables):
    cleared = {name: None for name in os.environ if name.startswith(("CLUSTERD_", "POD_IP"))}
    return CliRunner().invoke(app, ["config", *arguments], env=cleared | variables)


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        ([], [30, 60, 1000, 0, 3600, 3600, 30, 0, 1024]),
        (["--profile", "default"], [7, 60, 10000, 0, 3600, 3600, 30, 0, 1024]),
        (["--profile", "High_Throughput"], [3, 60, 100000, 1800, 1800, 1800, 60, 500, 1024]),
        (["--profile", "parallel"], [30, 60, 10000, 3600, 3600, 3600, 30, 0, 1024]),
    ],
)
def test_the_values_of_each_profile(flags, values):
    printed = json.loads(config(*flags, "--json").stdout)
    assert [printed[name]["value"] for name in TUNED] == [*values, "info"]
    assert printed["heartbeat_period"]["source"] == ("profile" if flags else "default")
    assert printed["incident_retention"]["value"] == 90 * 86400


def test_each_value_says_where_it_came_from(tmp_path):
    file = tmp_path / "site.yaml"
    file.write_text("profile: high-throughput\nsucceeded_job_retention: 10 min\njob_cache_mb: 1\n")
    arguments = ("--config", str(file), "--set", "job_dir_shards=2", "--json")
    printed = json.loads(config(*arguments, CLUSTERD_JOB_CACHE_MB="5").stdout)
    names = ("job_dir_shards", "job_cache_mb", "succeeded_job_retention", "heartbeat_period")
    assert [tuple(printed[name].values()) for name in names] == [
        (2, "flag", "the command line"),
        (5, "environment", "CLUSTERD_JOB_CACHE_MB"),
        (600, "file", f"{file}:2"),
        (3, "profile", "high-throughput"),
    ]


@pytest.mark.parametrize(
    "database",
    [
        "postgresql://me:hunter2@db/clusterd",
        "postgresql://me:a@b/hunter2@db/clusterd",
        "postgresql://me@db/clusterd?sslmode=require&sslpassword=hunter2",
        "host=db password='a hunter2'",
    ],
)
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_no_secret_is_printed(database, form):
    secrets = {"CLUSTERD_OPERATOR_TOKEN": "hunter2", "CLUSTERD_WEBHOOK_URL": "http://a/hunter2"}
    result = config(*form, CLUSTERD_DATABASE=database, **secrets)
    assert result.exit_code == 0
    assert result.output.count("***") == 3
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("flags", "succeeded", "warned"),
    [
        ({"finished_job_retention": 600, "succeeded_job_retention": 601}, 600, True),
        ({"finished_job_retention": 600, "succeeded_job_retention": 600}, 600, False),
        ({"finished_job_retention": 600, "profile": "default"}, 600, False),
        ({"finished_job_retention": "1d"}, 3600, False),
    ],
)
def test_succeeded_jobs_are_never_kept_longer_than_others(flags, succeeded, warned):
    chosen = settings.choose(flags, environ={})
    assert (chosen.settings.succeeded_job_retention, bool(chosen.warnings)) == (succeeded, warned)


def test_a_slow_heartbeat_is_a_warning():
    result = config("--set", "heartbeat_period=60", "--json")
    assert json.loads(result.stdout)["heartbeat_period"]["value"] == 60
    assert "healthy nodes will look lost" in result.stderr
    assert config("--set", "heartbeat_period=59").stderr == ""


def test_a_misspelt_variable_is_refused_but_a_strangers_is_not():
    result = config(CLUSTERD_HEARTBEAT_PERIOID="3")
    assert result.exit_code == 2
    assert "did you mean CLUSTERD_HEARTBEAT_PERIOD?" in result.stderr
    others = ("URL", "NODED_CONFIG", "GRPC_SVC_SERVICE_HOST", "GRPC_PORT_8899_TCP_PORT")
    assert config(**{f"CLUSTERD_{name}": "1" for name in others}).exit_code == 0


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("# site\nprobaton: 3\n", "bad.yaml:2: there is no setting 'probaton'; did you mean prob"),
        ("profile: default\nprobation: {{ .Values.p }}\n", "bad.yaml:2: this is an unrendered"),
        ("profile: default\njob_dir: ${HOME}/info\n", "bad.yaml:2: this is an unrendered"),
        ("probation: yes\n", "bad.yaml:1): it must be a number of seconds, or like 45s"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "ali",
        ),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, complaint):
    (tmp_path / "bad.yaml").write_text(text)
    result = config("--config", str(tmp_path / "bad.yaml"))
    assert result.exit_code == 2
    assert complaint in result.stderr


def test_several_documents_and_a_comment(tmp_path):
    (tmp_path / "a.yaml").write_bytes("# 注释\nprobation: 5\n---\nflap_limit: 2\n".encode())
    loaded = settings.load({}, tmp_path / "a.yaml", {})
    assert (loaded.probation, loaded.flap_limit) == (5, 2)
