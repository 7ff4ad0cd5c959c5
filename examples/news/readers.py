"""Start the site in two processes, and send it simulated readers until stopped."""

import itertools
import json
import random
import socket
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path

from newsroom import HEADLINES


def chance_of_a_click(story, headline):
    """Each story has one good headline, and it may be any of the three."""
    good = random.Random(story).choice(HEADLINES).format(story)
    return 0.4 if headline == good else 0.05


def get(port, path):
    site = HTTPConnection("127.0.0.1", port)
    site.request("GET", path, headers={"Connection": "close"})
    return site.getresponse().read()


def read(port, reader):
    for entry in json.loads(get(port, f"/?reader={reader}")):
        if random.random() < chance_of_a_click(entry["story"], entry["headline"]):
            get(port, entry["link"])


with socket.create_server(("127.0.0.1", 0)) as listener:
    port, fd = listener.getsockname()[1], listener.fileno()
    uvicorn = f"uvicorn app:app --workers 2 --fd {fd} --log-level warning"
    subprocess.Popen(uvicorn.split(), cwd=Path(__file__).parent, pass_fds=[fd])
print(f"The site: http://127.0.0.1:{port}", flush=True)
for reader in itertools.count():
    read(port, reader)
    time.sleep(0.05)
