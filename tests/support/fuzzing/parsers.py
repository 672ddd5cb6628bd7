"""Every parser that we wrote, with sound inputs and the one error that it may raise."""

import gzip
import io
import json
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.resources import files
from random import Random
from typing import NamedTuple

from clusterd import lint, settings
from clusterd.access import certificates, identity, tokens
from clusterd.diagnosis import rules, scan, verdict
from clusterd.kubeclient.objects import Meta
from clusterd.mindcluster import (
    allocations,
    annotations,
    device_info,
    gojson,
    isolations,
    job_statistics,
    job_summaries,
    node_info,
    ping_mesh,
    public_fault_config,
    public_faults,
    relations,
    service_tables,
    switch_info,
)
from clusterd.mindcluster.gojson import FormatError
from clusterd.mindcluster.hccl import building, checking, table
from clusterd.mindcluster.hccl import files as pod_files
from clusterd.mindcluster.slow import node_messages, ping_files
from clusterd.noded import config, link, one_shot
from clusterd.probing import machine
from clusterd.replay import trace
from clusterd.store import archives, database
from clusterd.workloads import documents, manifests, policy, variables
from tests.support import kubernetes_objects as make
from tests.support.fuzzing.mutations import bombs, mutate
from tests.support.probe_texts import chip_table
from tests.support.security import Authority
from tests.support.services import SENT, message

HANG = 20  # seconds of CPU time


class Parser(NamedTuple):
    read: Callable  # takes bytes
    error: type | tuple
    sound: list
    samples: str = ""  # the folder of third parties' inputs of this kind


def _text(read):
    return lambda data: read(data.decode(errors="replace"))


def _pairs(read):
    """Labels, annotations and variables, one `name=value` a line."""
    return _text(lambda text: read(dict(line.partition("=")[::2] for line in text.split("\n"))))


def _file(folder, read):
    def through_a_file(data):
        (folder / "input").write_bytes(data)
        return read(folder / "input")

    return through_a_file


def _signed(read, shape, part):
    """Mends the check code, behind which most of the parser lies."""

    def signed(text):
        with suppress(FormatError):
            record = gojson.decode(text, shape)
            record.check_code = gojson.check_code(getattr(record, part))
            text = gojson.encode(record)
        return read(text)

    return _text(signed)


def _mindcluster():
    node = make.Node("n1", "10.0.0.1", 4, super_pod=1)
    faults = [make.DeviceFault(1, "80E01801", "SeparateNPU", time_ms=SENT)]
    switch = [make.SwitchFault("[0x08520003,na,L2,na]", "Separate", time_ms=SENT)]
    report = make.device_info(node, faults, switch)["data"]
    host = make.node_info(node, [make.NodeFault("00000001", "SeparateFault")])["data"]
    of_node = make.node_object(node)["metadata"]["annotations"]
    pod = make.pod(make.Job("ns", "job", [node], 2, uid="uid"), 0)
    relation = {"TriggerFault": "A", "RelationFaults": ["B"], "FaultStrategy": "Separate"}
    reason = {"FaultCode": "A", "LastSeparateTime": SENT}
    recorded = {"resource": "CCAE", "devIds": [1], "level": "SeparateNPU", "faultTime": 1}
    codes = {"publicFaultResource": ["CCAE"], "publicFaultCode": {"SeparateNPUCodes": [220001001]}}
    repeats = "enabled: true\nseparate: {fault_window_hours: 24, fault_threshold: 3}\n"
    mesh = "\n".join(f"{name}={value}" for name, value in of_node.items())
    levels = public_fault_config.built_in().levels
    simple = {
        "switch report": (switch_info.read, report["SwitchInfoCfg"]),
        "allocation": (
            allocations.read_allocation,
            pod["metadata"]["annotations"][make.DEVICES_ANNOTATION],
        ),
        "base devices": (annotations.read_super_device_ids, of_node["baseDeviceInfos"]),
        "rank faults": (annotations.read_rank_faults, "1:0,2:1"),
        "relations": (relations.read_relations, [relation]),
        "windows": (relations.read_windows, [{"FaultCode": "A", "TimeOutInterval": 60}]),
        "repeat policy": (isolations.read_policy, repeats + "release: {fault_free_hours: 48}"),
        "isolations": (
            partial(isolations.read_record, now=1),
            {"Total": ["Ascend910-1"], "Detail": {"Ascend910-1": [reason]}},
        ),
        "statistics": (job_statistics.read_statistics, [{"id": "a", "cardNum": 8}]),
        "public fault record": (public_faults.read_record, {"n1": [recorded]}),
    }
    read_host = partial(node_info.read, update_time=host["updateTime"])
    return {
        name: Parser(_text(read), FormatError, [sound]) for name, (read, sound) in simple.items()
    } | {
        "device report": Parser(
            _signed(device_info.read, device_info._Config, "device_info"),
            FormatError,
            [report["DeviceInfoCfg"]],
        ),
        "host report": Parser(
            _signed(read_host, node_info._Config, "node_info"), FormatError, [host["NodeInfo"]]
        ),
        "public fault": Parser(
            lambda data: public_faults.check(
                gojson.decode(data, public_faults.Message), levels, {}
            ),
            ValueError,
            [message()],
        ),
        "public fault codes": Parser(_text(public_fault_config.read_config), ValueError, [codes]),
        "summary": Parser(
            _pairs(job_summaries.read_stored_status), ValueError, ["time=1\njob_status=running"]
        ),
        "mesh switch": Parser(
            _pairs(ping_mesh.read_intervals),
            ValueError,
            ['global={"activate":"on","task_interval":5}'],
        ),
        "ping results": Parser(
            ping_files.read_results, (), ["0,0,1,0,2,5,5,5,0.000,0.000,0.000,1767225600000\n"]
        ),
        "slow-node request": Parser(
            _pairs(node_messages.read_request),
            ValueError,
            ['FeatConf={"jobName":"j","SlowNode":1,"nSigma":3,"degradationPercentage":0.3}'],
        ),
        "slow-node result": Parser(
            _pairs(node_messages.read_result),
            ValueError,
            [
                'NodeSlowNodeAlgoResult={"isSlow":1,"degradationLevel":"9%","slowCalculateRanks":[3]}'
            ],
        ),
        "mesh node": Parser(_pairs(lambda pairs: ping_mesh.mesh_node(pairs, pairs)), (), [mesh]),
    }


def _rank_tables():
    job = make.Job("ns", "job", [make.Node(f"n{i}", f"10.0.0.{i}", 2, 1) for i in (1, 2)], 2)
    pods = [make.pod(job, rank) | make.pod_status(job.nodes[rank]) for rank in (0, 1)]
    for pod in pods:
        del pod["metadata"]["ownerReferences"]
    chip = {"device_id": "0", "device_ip": "10.1.0.1", "rank_id": "0"}
    server = {"server_id": "10.0.0.1", "container_ip": "10.0.0.1", "device": [chip]}
    sound = {"status": "completed", "version": "1.0", "server_count": "1", "server_list": [server]}

    def build(data):
        members, told = pod_files.read_pods(pod_files.read_objects(data))
        ranked = building.assign_ranks(members, pod_files.expected_size(members, told))
        form = building.form_for(ranked, told)
        return table.render(building.build(ranked, form, told), form)

    def convert(data):
        found = checking.read_table(data)
        for form in table.Form:
            with suppress(table.TableError):
                checking.convert(found, form)

    instance = partial(service_tables.read_instance, {service_tables._DEPLOY_LABELS[0]: "0"})
    return {
        "pod list": Parser(build, table.TableError, [{"items": pods}]),
        "rank table": Parser(convert, table.TableError, [sound]),
        "service table": Parser(_text(instance), ValueError, [sound]),
    }


def _manifests():
    manifest = files("clusterd.client.example").joinpath("job.yaml").read_text()
    labels = "fault-scheduling=force\nfault-retry-times=3\nrecover-strategy=retry,dump\nsp-block=16"
    environment = "WORLD_SIZE=16\nLOCAL_WORLD_SIZE=8\nRANK=1\nMASTER_ADDR=10.0.0.1\n"
    environment += "ASCEND_VISIBLE_DEVICES=0-3,5\nMS_ENABLE_TFT={ARF:1}\nMASTER_PORT=2222"

    def parsed(read):
        return lambda data: read(documents.parse_documents(data))

    return {
        "manifest": Parser(
            parsed(manifests.workload_in), documents.ManifestError, [manifest], "jobs"
        ),
        "lint": Parser(parsed(lint.check), documents.ManifestError, [manifest], "jobs"),
        "policy": Parser(_pairs(lambda pairs: policy.parse_policy(_settings(pairs))), (), [labels]),
        "environment": Parser(_pairs(variables.check_environment), (), [environment]),
    }


def _settings(pairs):
    return policy.layer_of(Meta(labels=pairs, annotations=pairs))


def _others(folder):
    keyring = tokens.Keyring((b"s" * 32,))
    token = keyring.issue(identity.Identity(identity.Role.AGENT, "n1"), 9)
    probed = [
        chip_table("A3", ["OK", "Alarm"]),
        "[12.5] NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n"
        "3,7,1000,-;EDAC MC0: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#0_DIMM#0\n",
        "  1a | 03/01/2026 | 10:00:00 | Memory #0x01 | Uncorrectable ECC | Asserted\n",
        "link status: DOWN\n",
    ]
    log = '[rank3]: Traceback (most recent call last):\n  File "t.py", line 1, in f\n'
    log += "2026-03-01 10:00:00,123 [rank3]: RuntimeError: CUDA out of memory.\n"
    site_rule = "[rule.mine]\ncause = 'device_hardware'\nmatch = ['lost (gpu|npu) \\d+']\n"
    agent = "levels: {'79': SeparateNPU}\ndurations:\n  - {codes: ['79'], after: 20}\n"
    agent += "frequencies:\n  - {codes: ['79'], times: 5, window: 60, level: SeparateNPU}\n"
    chosen = "profile: default\nprobation: 90m\nisolation_cap: 10%\nservice_accounts: job=*\n"
    chosen += "address: 10.0.0.1\ntrusted_callers: 10.0.0.0/8\nlease: 5\ndatabase: sqlite:///a.db\n"
    events = [
        {"node_id": "a", "event_time": at, "event_type": kind, "fault_type": {"Level": "x"}}
        for at, kind in ((1, "fault_start"), (2.5, "fault_end"))
    ]
    cert, key = Authority(folder, "authority").issue("server")

    def diagnose(data):
        return verdict.judge([scan.scan(io.BytesIO(data), "a.log", known)], known)

    def probe(data):
        return one_shot.of_text(machine.decode(data), config.Config())

    known, on_disk = rules.load_rules(), partial(_file, folder)
    return {
        "probe output": Parser(probe, (), probed, "probes"),
        "failure log": Parser(diagnose, (), [log, gzip.compress(log.encode(), mtime=0)], "logs"),
        "diagnosis rules": Parser(on_disk(rules.load_rules), rules.RulesError, [site_rule]),
        "agent config": Parser(on_disk(config.load), config.ConfigError, [agent]),
        "settings": Parser(
            on_disk(lambda path: settings.load({}, path, {}).core_config()),
            settings.SettingsError,
            [chosen],
        ),
        "trace": Parser(trace.parse, trace.TraceError, [events]),
        "archive": Parser(
            on_disk(lambda path: list(archives.read(path))),
            archives.DamagedError,
            [gzip.compress(b"", mtime=0)],
        ),
        "database URL": Parser(
            _text(database.parse_url), database.StoreError, ["postgresql://u:p@h:1/d?a=b"]
        ),
        "server address": Parser(_text(link.target), ValueError, ["[::1]:8899", "host:1"]),
        "token": Parser(_text(partial(keyring.verify, now=1)), identity.TokenError, [token]),
        "token secrets": Parser(
            on_disk(tokens.read_keyring), ValueError, [f"{'s' * 32}\nrevoke job a/b # why\n"]
        ),
        "service accounts": Parser(_text(identity.read_accounts), ValueError, ["job=*,agent=a/b"]),
        "certificate": Parser(
            on_disk(lambda path: certificates.watch_server(path, key, path)),
            ValueError,
            [cert.read_bytes()],
        ),
    }


def _as_bytes(sound):
    text = sound if isinstance(sound, str | bytes) else json.dumps(sound)
    return text.encode() if isinstance(text, str) else text


def _hung(*_):
    raise SystemExit(f"no answer after {HANG} s")  # no parser catches this


def _attempt(parser, data):
    """Returns whether it was accepted, and the crash if there was one."""
    signal.setitimer(signal.ITIMER_PROF, HANG)
    try:
        parser.read(data)
    except parser.error:
        return False, ""
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "/clusterd/" in frame.filename] or frames
        return False, f"{type(error).__name__} at {ours[-1].filename}:{ours[-1].lineno}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return True, ""


def fuzz(folder, rounds, seed, bomb_size, samples=None):
    """For each parser: how many inputs it got and accepted, its worst time, and its crashes."""
    signal.signal(signal.SIGPROF, _hung)
    results = {}
    for name, parser in (_mindcluster() | _rank_tables() | _manifests() | _others(folder)).items():
        random, sound = Random(f"{seed} {name}"), list(map(_as_bytes, parser.sound))
        for data in sound:
            parser.read(data)  # damage to an input that is refused anyway would prove little
        if samples and parser.samples:
            found = sorted((samples / parser.samples).rglob("*.*"))
            sound += [path.read_bytes()[:20_000] for path in found if path.is_file()]
        inputs = [mutate(random.choice(sound), random) for _ in range(rounds)]
        result = results[name] = {"inputs": 0, "accepted": 0, "slowest_s": 0, "crashes": {}}
        for data in (*inputs, *bombs(sound[0], bomb_size)):
            began = time.process_time()
            accepted, crash = _attempt(parser, data)
            result["slowest_s"] = max(result["slowest_s"], round(time.process_time() - began, 3))
            result["inputs"] += 1
            result["accepted"] += accepted
            if crash:
                result["crashes"].setdefault(crash, repr(data[:1500]))
    return results
