"""Write the packages that the image needs into a requirements file. The Dockerfile runs this.

python requirements.py pyproject.toml requirements.txt
"""

import re
import sys
import tomllib
from pathlib import Path

# Only Parquet logs, `simulate --plot` and the demo import these. With the packages that they bring
# along, they would more than double the image's own layer.
LEFT_OUT = {"confluent-kafka", "matplotlib", "plotext", "pyarrow"}

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    project = tomllib.loads(source.read_text(encoding="utf-8"))["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["msk"]
    kept = [line for line in wanted if re.split(r"[^\w.-]", line)[0] not in LEFT_OUT]
    target.write_text("\n".join(kept), encoding="utf-8")
