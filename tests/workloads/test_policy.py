import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterd.core.model.faults import Level
from clusterd.core.model.policy import Eviction, FaultFilter, Policy, Strategy, SubHealth
from clusterd.kubeclient.objects import Meta
from clusterd.workloads.policy import (
    CODE_FILTER,
    LEVEL_FILTER,
    consensus,
    layer_of,
    parse_policy,
    resolve_policy,
)


def policy_of(labels, annotations, chips_per_pod=0):
    return parse_policy(layer_of(Meta(labels=labels, annotations=annotations)), chips_per_pod)


def test_nothing_written_is_the_default():
    assert policy_of({}, {}) == Policy()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"fault-scheduling": " grace "}, Policy(eviction=Eviction.GRACE)),
        ({"fault-scheduling": "force"}, Policy(eviction=Eviction.FORCE)),
        ({"fault-scheduling": "external-force"}, Policy()),
        ({"fault-retry-times": "10"}, Policy(retries=10)),
        ({"fault-retry-times": "-1"}, Policy()),
        ({"fault-retry-times": "9" * 5000}, Policy()),
        ({"pod-rescheduling": "on"}, Policy(pod_rescheduling=True)),
        ({"process-recover-enable": "pause"}, Policy(process_recovery=True)),
        ({"process-recover-enable": "off"}, Policy()),
        ({"subHealthyStrategy": "hotSwitch"}, Policy(sub_health=SubHealth.HOT_SWITCH)),
        ({"subHealthyStrategy": "panic"}, Policy()),
        ({"ome.io/inferenceservice": "chat"}, Policy(never_widen=True)),
        ({"app": "mindie-ms-coordinator"}, Policy("mindie-ms-coordinator", never_widen=True)),
    ],
)
def test_labels(labels, expected):
    assert policy_of(labels, {}) == expected


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({"wait-reschedule-timeout": "30"}, Policy(replacement_timeout=30)),
        ({"wait-reschedule-timeout": "29"}, Policy()),
        ({"wait-reschedule-timeout": "271"}, Policy()),
        ({"ProcessRecoverStrategy": ""}, Policy(platform_driven=True)),
        ({"huawei.com/recover_policy_path": "pod"}, Policy(never_widen=True)),
        ({"sp-block": "32", "ra-block": "8"}, Policy(pods_per_super_pod=4, rack_blocks=True)),
        ({"sp-block": "2"}, Policy(pods_per_super_pod=1)),
    ],
)
def test_annotations(annotations, expected):
    assert policy_of({}, annotations, chips_per_pod=8) == expected


def test_strategies_alone_do_not_turn_recovery_on():
    annotations = {"recover-strategy": "dump, elastic-training ,upgrade,,recover-in-place"}
    policy = policy_of({}, annotations)
    assert policy.strategies == {Strategy.DUMP, Strategy.SCALE_IN, Strategy.IN_PLACE}
    assert not policy.process_recovery


def test_a_later_layer_wins_only_where_it_is_set_and_is_remembered():
    first = Meta(labels={"fault-scheduling": "force", "pod-rescheduling": "on"})
    second = Meta(labels={"fault-scheduling": "off"})
    settings = resolve_policy(layer_of(first), layer_of(second))
    assert parse_policy(settings) == Policy(pod_rescheduling=True)
    assert settings["fault-scheduling"].source is second
    assert settings["pod-rescheduling"].source is first


VALUES = st.sampled_from(["", "force", "grace", "A:1", "B, A:2", "[a,b]:3"])


@given(st.lists(st.dictionaries(st.sampled_from(["fault-scheduling", CODE_FILTER]), VALUES)))
def test_a_consensus_does_not_depend_on_order(written):
    layers = [layer_of(Meta(labels=one, annotations=one)) for one in written]
    one_by_one = {}
    for layer in reversed(layers):
        one_by_one = consensus([one_by_one, layer])
    assert parse_policy(one_by_one) == parse_policy(consensus(layers))


def test_filters():
    codes = "80E01801\uff1a30\uff0c[0x08520003,na,L2,na]:0, A:86401,B:soon,"
    policy = policy_of({}, {LEVEL_FILTER: "ResetFault:5,RestartNPU,Odd", CODE_FILTER: codes})
    assert policy.filters == (
        FaultFilter(30, code="80E01801"),
        FaultFilter(0, code="[0x08520003,na,L2,na]"),
        FaultFilter(60, code="A"),
        FaultFilter(60, code="B"),
        FaultFilter(5, level=Level.SEPARATE_NODE, of_switch=True),
        FaultFilter(60, level=Level.RESTART),
    )
    assert not policy.filters_need_subscriber


@pytest.mark.parametrize(("written", "seconds"), [("", 60), ("RestartRequestFault:5", 5)])
def test_a_mindie_server_filters_restart_requests(written, seconds):
    policy = policy_of({"jobID": "chat", "app": "mindie-ms-server"}, {LEVEL_FILTER: written})
    assert policy.filters == (FaultFilter(seconds, level=Level.RESTART_REQUEST),)
    assert policy.filters_need_subscriber


@given(st.text())
def test_no_value_raises(text):
    keys = [CODE_FILTER, LEVEL_FILTER, "sp-block", "fault-retry-times", "wait-reschedule-timeout"]
    values = dict.fromkeys(keys, text)
    policy = policy_of(values, values, chips_per_pod=8)
    assert 30 <= policy.replacement_timeout <= 270
    assert all(0 <= one.seconds <= 86_400 for one in policy.filters)
