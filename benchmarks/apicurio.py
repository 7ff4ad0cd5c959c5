"""Read confluent-kafka's Avro and Protobuf through a real registry: Apicurio's, from Maven."""

import subprocess
import sys
import tarfile
import urllib.request
from contextlib import contextmanager, suppress

from armstream.formats.records import Record
from armstream.sources.preview import preview
from armstream.sources.settings import SourceSettings
from armstream_schemas.source_file import parse_source
from testkit import orders
from testkit.jars import ROOT
from testkit.kafka import free_port
from testkit.waiting import wait_for

VERSION = "2.3.1.Final"
FOLDER = ROOT / ".cache" / f"apicurio-{VERSION}"
TIME = 1_796_112_000_123
EVENT = {"unit": "ann", "reward": 59.5, "reward_id": "81", "time": TIME}
UNKNOWN_ID = b"\0\0\0\1\0"


def main():
    with _apicurio() as url:
        for format in ("avro", "protobuf"):
            order = orders.order(81, "ann", 59.5, TIME)
            values = [orders.writer(format, url, version)(order) for version in (1, 2)]
            *read, unknown = _map(url, format, [*values, UNKNOWN_ID])
            events = [record.event for record in read]
            if events != [EVENT] * 2 or "not in" not in unknown.dead_letter:
                sys.exit(f"{format}: {events}, {unknown!r}")
            print(f"{format}: two schemas with references are read, and an unknown id is refused")


def _map(url, format, values):
    rewards = {"experiments": ["coupon"], **orders.FIELDS}
    source = parse_source("orders", {"topic": "orders", "format": format, "rewards": rewards})
    records = [Record("orders", 0, 0, 0, None, value) for value in values]
    return preview(SourceSettings(schema_registry=url), "orders", source, records)[0]


@contextmanager
def _apicurio():
    """The URL of its Confluent-compatible API."""
    jar = FOLDER / f"apicurio-registry-app-{VERSION}-runner.jar"
    if not jar.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
        fetch = ["mvn", "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."]
        subprocess.run(fetch, cwd=FOLDER, check=True, timeout=600)
        with tarfile.open(next(FOLDER.glob("*.tar.gz"))) as archive:
            archive.extractall(FOLDER, filter="data")
    port = free_port()
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    options = ["-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1"]
    command = ["java", *options, f"-Dquarkus.http.port={port}", "-jar", jar]

    def answers():
        with suppress(OSError), urllib.request.urlopen(f"{url}/subjects", timeout=30):
            return True

    with subprocess.Popen(command, cwd=FOLDER, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(answers, "Apicurio to start")
            yield url
        finally:
            process.kill()


if __name__ == "__main__":
    main()
