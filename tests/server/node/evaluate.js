// node evaluate.js URL KEY UNIT FLAG...: prints each flag's evaluation, as one JSON list.
const { OFREPProvider } = require("@openfeature/ofrep-provider");
const { OpenFeature } = require("@openfeature/server-sdk");

async function main(baseUrl, key, targetingKey, ...flags) {
  const headers = [["Authorization", `Bearer ${key}`]];
  await OpenFeature.setProviderAndWait(new OFREPProvider({ baseUrl, headers }));
  const client = OpenFeature.getClient();
  const context = { targetingKey, device: "phone" };
  const evaluations = flags.map((flag) => client.getStringDetails(flag, "default", context));
  console.log(JSON.stringify(await Promise.all(evaluations)));
}

main(...process.argv.slice(2));
