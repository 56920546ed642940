// Sites by tier, and the links between them.

import { byId, html, show, svg } from "./dom.js";
import { bar, cores, counted, empty, number } from "./parts.js";

function siteCard(site) {
  const away = site.nodes - site.nodes_online;
  const more = site.link_count - site.links.length;
  const links = `→ ${site.links.join(", ")}${more ? ` and ${number(more)} more` : ""}`;
  return html(
    "div.site",
    { "data-site": site.name, "data-links": site.links.join(" ") },
    html("div.between", html("strong.clip", { title: site.name }, site.name), site.waiting > 0 && html("span.pill.warn", `${number(site.waiting)} waiting`)),
    bar(1 - site.free_cores / site.offered_cores),
    site.nodes > 0 && html("div", html("b", cores(site.free_cores)), ` of ${cores(site.offered_cores)} cores free`),
    html("div.muted", site.nodes ? `${counted(site.hosts, "host")} · ${number(site.running)} running` : "No node has joined."),
    away > 0 && html("div.warning", `${counted(away, "node")} taking no work`),
    site.link_count > 0 && html("div.muted.clip", { title: links }, links),
  );
}

export function sites(fleet) {
  return fleet.tiers.map((tier) =>
    html(
      `div.tier.${tier.name}`,
      html("h3", tier.name, tier.site_count > 0 && html("span.muted", `${cores(tier.free_cores)} of ${cores(tier.offered_cores)} free`)),
      html(
        "div.stack",
        tier.sites.map(siteCard),
        !tier.sites.length && empty(tier.site_count ? "No match." : "No site."),
        tier.hidden > 0 && html("p.muted", `The busiest. Search for the other ${number(tier.hidden)}.`),
      ),
    ),
  );
}

// A link that skips a tier passes through the nearest gap between that tier's cards.
function route(from, to, boxes) {
  const middle = (box) => (box.top + box.bottom) / 2;
  const curve = (x0, y0, x1, y1) => `C${(x0 + x1) / 2},${y0} ${(x0 + x1) / 2},${y1} ${x1},${y1}`;
  if (to.left < from.left) return route(to, from, boxes);
  const [y0, y1] = [middle(from), middle(to)];
  if (to.left === from.left) return `M${from.right},${y0}C${from.right + 18},${y0} ${to.right + 18},${y1} ${to.right},${y1}`;
  const inWay = boxes.filter((box) => box.left > from.left && box.left < to.left);
  if (!inWay.length) return `M${from.right},${y0}${curve(from.right, y0, to.left, y1)}`;
  const detour = (y) => Math.abs(y - y0) + Math.abs(y - y1);
  const [gap] = inWay.flatMap((box) => [box.top - 6, box.bottom + 6]).sort((a, b) => detour(a) - detour(b));
  const { left, right } = inWay[0];
  return `M${from.right},${y0}${curve(from.right, y0, left, gap)}H${right}${curve(right, gap, to.left, y1)}`;
}

export function drawLinks() {
  const { x, y } = byId("map").getBoundingClientRect();
  const cards = [...byId("sites").querySelectorAll(".site")];
  const boxes = new Map(
    cards.map((card) => {
      const box = card.getBoundingClientRect();
      return [card.dataset.site, new DOMRect(box.x - x, box.y - y, box.width, box.height)];
    }),
  );
  const pointedAt = cards.find((card) => card.matches(":hover"))?.dataset.site;
  const paths = cards.flatMap(({ dataset: { site, links } }) =>
    links
      .split(" ")
      .filter((link) => link !== site && boxes.has(link))
      .map((link) => svg([site, link].includes(pointedAt) ? "path.lit" : "path", { d: route(boxes.get(site), boxes.get(link), [...boxes.values()]) })),
  );
  show(byId("links"), paths);
}
