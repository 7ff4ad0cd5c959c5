"""Node cannot import the offline client, so here the program's `fetch` is piped to one."""

import json
import subprocess
from pathlib import Path

import msgspec

from armstream_producers import Client

HERE = Path(__file__).parent
VISIT = """
import { createInterface } from "node:readline";
import { click, fillShelf } from "./shelf.mjs";

const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
globalThis.fetch = async (url, { body }) => {
  console.log(new URL(url).pathname, body);
  return new Response((await answers.next()).value);
};
const stock = ["a", "b", "c", "d"].map((sku) => ({ sku, kind: "books", price: 10 }));
const { id, shown } = await fillShelf({ id: "ann", device: "phone" }, stock);
await click(id, shown[1]);
process.exit();
"""


def visit(bandit):
    """Show one shopper a shelf, and click its second product."""
    command, pipe = ["node", "--input-type=module", "--eval", VISIT], subprocess.PIPE
    with subprocess.Popen(command, cwd=HERE, stdin=pipe, stdout=pipe, text=True) as node:
        for request in node.stdout:
            path, body = request.split(" ", 1)
            fields = json.loads(body)
            if path == "/v1/decide":
                answer = bandit.decide(**fields)
            else:
                answer = bandit.reward(fields.pop("id"), **fields)
            print(msgspec.json.encode(answer).decode(), file=node.stdin, flush=True)
    assert node.returncode == 0


def test_a_click_rewards_the_product_in_that_position():
    bandit = Client.offline(HERE / "experiments.yaml")
    bandit.force("shelf", ["d", "b", "a"])
    visit(bandit)
    [reward] = bandit.rewards
    assert (reward.id, reward.arm, reward.reward) == (bandit.decisions[0].id, "b", 1)
