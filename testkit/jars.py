"""The jars of Apache Kafka and of OpenFeature, fetched once with Maven into `.cache/`."""

import fcntl
import hashlib
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
POM = Path(__file__).with_name("pom.xml")
OLDEST_POM = Path(__file__).with_name("pom-oldest.xml")
OFREP_POM = Path(__file__).with_name("pom-ofrep.xml")


def missing_tools():
    """The programs that a real broker needs and this machine lacks."""
    return [tool for tool in ("java", "mvn") if not shutil.which(tool)]


def classpath(pom=POM):
    """A Java class path with the jars that `pom` names: by default the broker and its tools."""
    jars = ROOT / ".cache" / f"kafka-{hashlib.sha256(pom.read_bytes()).hexdigest()[:8]}"
    jars.parent.mkdir(exist_ok=True)
    with jars.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            partial = jars.with_suffix(".partial")
            fetch = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
            subprocess.run(["mvn", "-q", "-B", "-f", pom, *fetch], check=True, timeout=600)
            partial.rename(jars)
    return f"{jars}/*"
