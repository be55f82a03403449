import pytest
import yaml

from sluice.capabilities.store.settings import StoreSettings
from sluice.values.times import DAY
from tests.chart.rendering import render, template


def store_settings(objects):
    (text,) = [obj["data"]["settings.yaml"] for obj in objects["ConfigMap"] if "settings.yaml" in obj["data"]]
    return StoreSettings.model_validate(yaml.safe_load(text)["features"]["store"])


def namespace_rules(objects):
    return [rule for role in objects["ClusterRole"] for rule in role["rules"] if "namespaces" in rule["resources"]]


def test_by_default_there_is_no_store_and_no_right_for_one():
    objects = render()
    assert not (store_settings(objects).url or namespace_rules(objects) or objects.get("StatefulSet"))


def test_an_existing_bucket_is_reached_by_workload_identity():
    role, label = {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/sluice"}, {"azure.workload.identity/use": "true"}
    objects = render(
        store={"url": "s3://runs/prod"},
        serviceAccount={"annotations": role},
        podLabels=label | {"app.kubernetes.io/name": "other"},
        watch={"namespaces": ["a", "123"]},
    )
    settings, deployment = store_settings(objects), objects["Deployment"][0]["spec"]
    assert (settings.url, settings.credentials_secret, settings.keep_for) == ("s3://runs/prod", "", 90 * DAY)
    assert settings.helper_image == deployment["template"]["spec"]["containers"][0]["image"]
    assert objects["ServiceAccount"][0]["metadata"]["annotations"] == role
    assert (label | deployment["selector"]["matchLabels"]).items() <= deployment["template"]["metadata"][
        "labels"
    ].items()
    assert [(rule["verbs"], rule["resourceNames"]) for rule in namespace_rules(objects)] == [(["get"], ["a", "123"])]


def test_the_helpers_image_can_be_chosen():
    assert (
        store_settings(render(store={"enabled": True, "helperImage": "mirror/sluice:1"})).helper_image
        == "mirror/sluice:1"
    )


def test_the_bundled_server_renders_the_same_each_time_and_is_open_on_one_port():
    values = {"store": {"enabled": True}, "networkPolicy": {"enabled": True, "egress": [{"ports": [{"port": 443}]}]}}
    objects = render(**values)
    assert objects == render(**values)
    assert "Secret" not in objects
    settings = store_settings(objects)
    assert (settings.endpoint, settings.bundled) == ("http://sluice-store.sluice-system.svc:8333", True)
    policies = {policy["metadata"]["name"]: policy["spec"] for policy in objects["NetworkPolicy"]}
    server = {"matchLabels": objects["StatefulSet"][0]["spec"]["template"]["metadata"]["labels"]}
    s3 = [{"port": "s3", "protocol": "TCP"}]
    assert (policies["sluice-store"]["podSelector"], policies["sluice-store"]["ingress"]) == (server, [{"ports": s3}])
    assert policies["sluice-store-client"]["egress"] == [{"to": [{"podSelector": server}], "ports": s3}]


@pytest.mark.parametrize(
    ("store", "complaint"),
    [
        ({"enabled": True, "url": "s3://runs"}, "and not both"),
        ({"endpoint": "https://s3.example"}, "no effect without url"),
        ({"url": "https://runs.s3.example"}, "/store/url"),
        ({"url": "s3://runs", "keep": 90}, "/store/keep"),
        ({"url": "s3://runs", "keep": "0d"}, "/store/keep"),
    ],
)
def test_a_wrong_value_is_refused_by_name(store, complaint):
    result = template(store=store)
    assert result.returncode and complaint in result.stderr
