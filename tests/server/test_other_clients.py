"""Clients that others wrote: OpenFeature's providers, and Schemathesis."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode

from testkit.jars import OFREP_POM, classpath
from testkit.waiting import PATIENCE

pytestmark = pytest.mark.kafka

# Most of the generated names are real ones, so that requests get past the 404.
_SCHEMATHESIS = """
[dictionaries.names]
values = ["headline", "discount", "locked", "paused", "shop/é price"]

[parameters]
"path.name" = { dictionary = "names", probability = 0.8 }
"path.experiment" = { dictionary = "names", probability = 0.8 }
"body.context.targetingKey" = { dictionary = "names", probability = 0.5 }
"body.experiment" = { dictionary = "names", probability = 0.8 }
"""
_CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,ignored_auth"
)


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def _run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_python_provider_gets_arms_actions_and_errors(site, id):
    headers = {"X-API-Key": site.api_key}
    provider = OFREPProvider(site.server.url, headers_factory=lambda: headers, timeout=PATIENCE)
    api.set_provider_and_wait(provider, id)
    flags, context = api.get_client(id), EvaluationContext(id, {"device": "phone"})

    arm = flags.get_string_details("headline", "default", context)
    decision = site.read("decisions", id=id)[0]
    assert arm.value == arm.variant == decision["arm"]
    assert (arm.flag_metadata["id"], arm.flag_metadata["probability"]) == (
        id,
        decision["probability"],
    )
    assert 0 <= flags.get_object_value("discount", {}, context)["percent"] <= 30
    assert flags.get_string_details("hedline", "", context).error_code == ErrorCode.FLAG_NOT_FOUND
    assert flags.get_string_details("headline", "").error_code == ErrorCode.TARGETING_KEY_MISSING


def test_the_python_provider_gets_a_boolean_and_an_object_flag(site, id):
    headers = {"X-API-Key": site.api_key}
    provider = OFREPProvider(site.server.url, headers_factory=lambda: headers, timeout=PATIENCE)
    api.set_provider_and_wait(provider, id)
    flags = api.get_client(id)
    # The worker decides the first, and the server the second.
    for context in EvaluationContext(id), EvaluationContext(id, {"id": f"{id}-2"}):
        dark = flags.get_boolean_details("dark-mode", True, context)
        assert (dark.value, dark.variant, dark.error_code) == (False, "off", None)
        voucher = flags.get_object_details("voucher", {}, context)
        assert (voucher.value, voucher.flag_metadata["reason"]) == ({"percent": 5}, "excluded")
        both = flags.get_object_value("vouchers", {}, context)
        assert both == {"ranking": ["none", "ten"], "values": [None, 10]}
    decision = site.post("/v1/decide", {"experiment": "vouchers"}).json()
    assert [place["value"] for place in (decision, *decision["ranking"])] == [None, None, 10]


def test_the_node_provider_gets_arms_and_errors(site, id, tmp_path):
    if not shutil.which("npm"):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("OPENFEATURE'S NODE PROVIDER NOT TESTED: it needs Node.js and npm")
    shutil.copytree(Path(__file__).with_name("node"), tmp_path, dirs_exist_ok=True)
    _run("npm", "install", "--ignore-scripts", "--no-audit", "--prefer-offline", folder=tmp_path)
    arguments = site.server.url, site.api_key, id, "headline", "headline", "hedline"
    first, again, unknown = json.loads(_run("node", "evaluate.js", *arguments, folder=tmp_path))

    decision = site.read("decisions", id=id)[0]
    assert first == again
    assert first["value"] == first["variant"] == decision["arm"]
    assert {"id": id, "probability": decision["probability"]}.items() <= first[
        "flagMetadata"
    ].items()
    assert (unknown["value"], unknown["errorCode"]) == ("default", "FLAG_NOT_FOUND")


def test_the_java_provider_gets_arms_and_errors(site, id):
    java = "java", "-XX:TieredStopAtLevel=1", "-cp", classpath(OFREP_POM), "Evaluate.java"
    arguments = site.server.url, site.api_key, id, "headline", "headline", "hedline"
    printed = _run(*java, *arguments, folder=Path(__file__).with_name("java"))
    first, again, unknown = printed.splitlines()

    assert unknown == "default null FLAG_NOT_FOUND"
    assert first.endswith(f" {id} null")
    assert first == again == f"{site.read('decisions', id=id)[0]['arm']} {id} null"


def test_schemathesis_finds_no_5xx_and_no_answer_outside_the_document(site, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(_SCHEMATHESIS, encoding="utf-8")
    before = _successes(site)
    _run(
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{site.server.url}/openapi.json",
        f"--header=Authorization: Bearer {site.api_key}",
        f"--header=X-API-Key: {site.read_key}",
        f"--checks={_CHECKS}",
        "--phases=coverage,fuzzing",
        "--seed=1",
        "--max-examples=25",
        "--suppress-health-check=all",
        f"--request-timeout={PATIENCE}",
        folder=tmp_path,
    )
    reached = "".join(_successes(site) - before)
    paths = site.server.call("/openapi.json").json()["paths"]
    assert [path for path in paths if f'route="{path}"' not in reached] == []


def _successes(site):
    return {it for it in site.server.call("/metrics").text.splitlines() if 'status="20' in it}
