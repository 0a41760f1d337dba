// A login and an order, through Segment's Node client: segment_app.js HOST KEY USER.

const { Analytics } = require("@segment/analytics-node");

const [host, writeKey, userId] = process.argv.slice(2);
const client = new Analytics({ host, writeKey });
client.on("error", (error) => {
  console.error(error);
  process.exitCode = 1;
});
const properties = { revenue: 39.5, product_id: "sku-4" };
client.track({ userId, event: "Order Completed", properties });
client.page({ userId, name: "Home" });
client.identify({ userId, anonymousId: `${userId}-before`, traits: { plan: "free" } });
client.alias({ userId, previousId: `${userId}-long-ago` });
client.closeAndFlush();
