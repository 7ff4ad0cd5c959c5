// The shop's shelf. All that it needs is the address of `armstream serve`.

const server = process.env.ARMSTREAM_URL ?? "http://localhost:8080";

/** The three products to show, best first, and the id that a click must bring back. */
export async function fillShelf(shopper, products) {
  const { id, ranking } = await post("/v1/decide", {
    experiment: "shelf",
    unit: shopper.id,
    features: { device: shopper.device },
    arms: products.map(({ sku, kind, price }) => ({ name: sku, features: { kind, price } })),
  });
  return { id, shown: ranking.map(({ arm }) => products.find(({ sku }) => sku === arm)) };
}

export async function click(id, product) {
  await post("/v1/rewards", { experiment: "shelf", id, arm: product.sku, reward: 1 });
}

async function post(path, body) {
  const response = await fetch(server + path, { method: "POST", body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`${path}: ${response.status} ${await response.text()}`);
  return response.json();
}
