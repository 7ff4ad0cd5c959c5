// Simulated shoppers, and a stock of 30 products that keeps changing. It runs until stopped.

import { setTimeout as sleep } from "node:timers/promises";
import { click, fillShelf } from "./shelf.mjs";

const KINDS = ["audio", "books", "games", "garden", "kitchen"];
const FAVOURITE = { phone: "games", desktop: "kitchen" };

const pick = (list) => list[Math.floor(Math.random() * list.length)];

let made = 0;
function newProduct() {
  const number = made++;
  return { sku: `sku-${number}`, kind: KINDS[number % 5], price: pick([10, 25, 50, 90]) };
}

function chanceOfAClick(shopper, product, position) {
  const appeal = product.kind === FAVOURITE[shopper.device] ? 0.6 : 0.05;
  return appeal * (1 - product.price / 200) * 0.8 ** position;
}

async function visit(shopper) {
  const { id, shown } = await fillShelf(shopper, stock);
  const liked = shown.filter((it, at) => Math.random() < chanceOfAClick(shopper, it, at));
  await Promise.all(liked.map((product) => click(id, product)));
}

let stock = Array.from({ length: 30 }, newProduct);
for (let round = 0; ; round++) {
  const shoppers = Array.from({ length: 20 }, (_, at) => ({
    id: `shopper-${round}-${at}`,
    device: pick(["phone", "desktop"]),
  }));
  await Promise.all([...shoppers.map(visit), sleep(300)]);
  stock = [...stock.slice(1), newProduct()];
}
