"""Settings from the two ConfigMaps."""

import gzip
from dataclasses import replace
from types import SimpleNamespace

import pytest

from shim.admission import policy
from shim.config.configmaps import READ_ELSEWHERE, SETTINGS, Settings, merge
from shim.config.load import MAX_SIZE


def config_map(data=None, binary=None):
    return SimpleNamespace(data=data or {}, binary_data=binary or {})


def test_without_config_maps_everything_is_default():
    assert merge(None, None) == Settings()


def test_configs_win_key_by_key_and_documents_stay_out_of_extra():
    defaults = config_map({"service.policyGroup": "gpu", "a": "1", "b": "1", "gpu.yaml": "old"})
    merged = merge(defaults, config_map({"b": "2", "gpu.yaml": "new", "queues.yaml": "other group"}))
    assert merged.queue_text == "new"
    assert merged.extra == {"service.policyGroup": "gpu", "a": "1", "b": "2"}


def test_every_setting():
    values = ["east", "gpu", "1m30s", "T", "pause:1", "0", "2", "3", "false", "warn", "1", "50", "100"]
    merged = merge(None, config_map(dict(zip(SETTINGS, values, strict=True))))
    assert replace(merged, extra={}) == Settings(
        cluster_id="east",
        policy_group="gpu",
        volume_bind_timeout=90,
        disable_gang_scheduling=True,
        placeholder_image="pause:1",
        placeholder_run_as_user=0,
        placeholder_run_as_group=2,
        placeholder_fs_group=3,
        hot_refresh=False,
        log_level="WARNING",
        generate_unique_app_id=True,
        qps=50,
        burst=100,
    )


@pytest.mark.parametrize(
    ("given", "level"), [("DEBUG", "DEBUG"), ("-5", "DEBUG"), ("2", "ERROR"), ("Fatal", "CRITICAL")]
)
def test_log_levels(given, level):
    assert merge(config_map({"log.level": given}), None).log_level == level


def test_a_bad_setting_keeps_its_default_and_spoils_no_other():
    merged = merge(None, config_map({"kubernetes.qps": "fast", "log.level": "loud", "kubernetes.burst": "9"}))
    assert (merged.qps, merged.log_level, merged.burst) == (None, None, 9)
    assert [problem.partition(":")[0] for problem in merged.problems] == ["kubernetes.qps", "log.level"]


@pytest.mark.parametrize(
    "binary", [{"queues.yaml.gz": gzip.compress(b"packed")}, {"queues.yaml": "packed".encode("utf-16")}]
)
def test_binary_data_wins_over_data(binary):
    assert merge(None, config_map({"queues.yaml": "plain"}, binary)).queue_text == "packed"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(b"plain", "gzip", id="not gzip"),
        pytest.param(gzip.compress(b"partitions: []")[:-6], "gzip", id="cut short"),
        pytest.param(gzip.compress(b"a: \xff"), "not UTF-8", id="not text"),
        pytest.param(gzip.compress(bytes(MAX_SIZE + 1)), "larger than the limit", id="too large"),
    ],
)
def test_an_unreadable_document_is_not_an_absent_one(content, cause):
    broken, sound = config_map(binary={"queues.yaml.gz": content}), config_map({"queues.yaml": "sound"})
    merged = merge(sound, broken)
    assert cause in merged.unreadable
    assert merged.queue_text == ""
    assert merge(broken, sound) == Settings(queue_text="sound")


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("service.disableGangSheduling", "true", "did you mean 'service.disableGangScheduling'?"),
        ("event.maxStream", "3", "did you mean 'event.maxStreams'?"),
        ("admissionController.filtering.bypassNamespace", "a", "filtering.bypassNamespaces'?"),
        ("event.maxStreams", "many", "not a whole number"),
    ],
)
def test_what_was_meant_to_count_and_does_not_is_named(key, value, fault):
    assert fault in merge(None, config_map({key: value})).faults[key]


QUEUES = "partitions: [{name: default, queues: [{name: root}]}]"


@pytest.mark.parametrize("text", ["", " \r\n", "\ufeff", "# exported\n", "---\n", "null", "{}", "partitions: []"])
def test_a_key_that_defines_no_queues_is_invalid(text):
    merged = merge(config_map({"queues.yaml": QUEUES}), config_map({"queues.yaml": text}))
    assert "defines no queues" in merged.unreadable


@pytest.mark.parametrize("key", ["queue.yaml", "queues.yml", "Queues.yaml", "queues", "my-teams.yaml", "config"])
def test_queues_under_another_key_are_invalid(key):
    assert f"{key!r} is not read" in merge(None, config_map({key: QUEUES})).unreadable
    assert merge(None, config_map({key: QUEUES, "queues.yaml": QUEUES})).unreadable is None


def test_a_misnamed_key_does_not_uncover_the_defaults_but_settings_alone_do():
    defaults = config_map({"queues.yaml": QUEUES})
    assert "is not read" in merge(defaults, config_map({"queues.yml": QUEUES})).unreadable
    assert merge(defaults, config_map({"log.level": "debug", "other-group.yaml": QUEUES})).unreadable is None
    assert merge(None, config_map({"log.level": "debug"})).unreadable is None


def test_yunikorns_other_keys_are_no_fault():
    keys = ("service.dispatchTimeout", "event.requestCapacity", "log.core.level", "health.checkInterval", "old.yaml")
    keys += ("admissionController.filtering.defaultQueue", "admissionController.webHook.amServiceName", "queues.yaml")
    assert merge(None, config_map(dict.fromkeys(keys, "1"))).faults == {}


def test_the_keys_of_the_webhook_are_known():
    assert policy.SETTINGS.keys() == {key for key in READ_ELSEWHERE if key.startswith("admissionController.")}
