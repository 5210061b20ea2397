"use strict";

const PALETTE = ["#3b7ddd", "#f08c3a", "#2fa88a", "#d95f76", "#8a6fdf", "#d4b12f", "#3fb4d8", "#a5764f"];
const REST_COLOR = "#8d98a9";
const RANKED_USERS = 12;
const ROWS_AT_FIRST = 25;
const REFRESH_MS = 60_000;
const NOW_REFRESH_MS = 5_000;
const ACCESS = { slurm: "Slurm", jupyter: "Notebook", shell: "Shell" };

const byId = (id) => document.getElementById(id);
let board = JSON.parse(byId("board").textContent);
const view = { range: location.hash.slice(1), sortKey: null, descending: true, rowLimit: ROWS_AT_FIRST };
const charts = {};

const formats = [0, 1, 2].map(
  (digits) => new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }),
);
const number = (value, digits) => (value === null ? "–" : formats[digits].format(value));
const money = (cents) => (cents === null ? "–" : `${number(cents / 100, 2)} ${board.currency}`.trim());
const counted = (count, noun) => `${number(count, 0)} ${noun}${count === 1 ? "" : "s"}`;
const shortened = (text) => (text.length > 22 ? `${text.slice(0, 21)}…` : text);

// Names reach the page as text nodes only.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const currentRange = () => board.ranges.find((range) => range.name === view.range) ?? board.ranges[2];
const searchWords = () => byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
const matches = (text, words) => words.every((word) => text.toLowerCase().includes(word));

function matchingRows() {
  const words = searchWords();
  return currentRange().rows.filter((row) => matches(`${row.user} ${row.server} ${row.access} ${ACCESS[row.access] ?? "other"}`, words));
}

function sorted(rows) {
  const key = view.sortKey;
  if (!key) return rows;
  const order = (a, b) => (typeof a[key] === "string" ? a[key].localeCompare(b[key]) : (a[key] ?? -1) - (b[key] ?? -1));
  return [...rows].sort((a, b) => (view.descending ? order(b, a) : order(a, b)));
}

// Null where there are rows and none of them has the figure.
function total(rows, key) {
  return rows.length && rows.every((row) => row[key] === null) ? null : rows.reduce((sum, row) => sum + row[key], 0);
}

// Pairs of a name and its sum, largest first.
function ranked(rows, nameOf, key) {
  const sums = new Map();
  for (const row of rows) sums.set(nameOf(row), (sums.get(nameOf(row)) ?? 0) + row[key]);
  return [...sums].filter(([, sum]) => sum > 0).sort((a, b) => b[1] - a[1]);
}

function withRest(pairs, limit) {
  if (pairs.length <= limit) return pairs;
  const rest = pairs.slice(limit);
  return [...pairs.slice(0, limit), [`${rest.length} more`, rest.reduce((sum, pair) => sum + pair[1], 0)]];
}

function draw(id, type, labels, datasets, options) {
  const hasData = datasets.some((dataset) => dataset.data.length);
  byId(id).nextElementSibling.hidden = hasData;
  byId(id).classList.toggle("unseen", !hasData);
  if (charts[id]) {
    charts[id].data = { labels, datasets };
    charts[id].update();
  } else {
    charts[id] = new Chart(byId(id), { type, data: { labels, datasets }, options });
  }
}

function drawTimeline(rows, colors) {
  const { points } = currentRange();
  const series = new Map([...colors.keys()].map((user) => [user, points.map(() => 0)]));
  const rest = points.map(() => 0);
  for (const row of rows) {
    const values = series.get(row.user) ?? rest;
    for (const [point, gib] of row.mean_gib) values[point] += gib;
  }
  const datasets = [...series].map(([user, data]) => ({ label: shortened(user), data, backgroundColor: colors.get(user) }));
  if (rest.some(Boolean)) datasets.push({ label: "everyone else", data: rest, backgroundColor: REST_COLOR });
  draw("timeline", "bar", points, datasets, {
    datasets: { bar: { categoryPercentage: 0.9, barPercentage: 0.95, maxBarThickness: 48 } },
    interaction: { mode: "index", intersect: false },
    scales: {
      x: { stacked: true, grid: { display: false }, ticks: { maxRotation: 0, maxTicksLimit: 8, autoSkipPadding: 16, sampleSize: 4 } },
      y: { stacked: true, ticks: { maxTicksLimit: 6 } },
    },
    plugins: {
      tooltip: {
        filter: (item) => item.raw > 0,
        callbacks: { label: (item) => `${item.dataset.label}: ${number(item.raw, 1)} GiB` },
      },
    },
  });
}

function drawRanking(rows, colors) {
  const pairs = ranked(rows, (row) => row.user, "cents").slice(0, RANKED_USERS);
  const backgroundColor = pairs.map(([user]) => colors.get(user) ?? REST_COLOR);
  const dataset = { data: pairs.map(([, cents]) => cents / 100), backgroundColor, borderRadius: 4, maxBarThickness: 26 };
  draw("ranking", "bar", pairs.map(([user]) => shortened(user)), [dataset], {
    indexAxis: "y",
    scales: { x: { ticks: { maxTicksLimit: 7, maxRotation: 0 } }, y: { grid: { display: false }, ticks: { autoSkip: false } } },
    plugins: { legend: { display: false }, tooltip: { callbacks: { label: (item) => money(item.raw * 100) } } },
  });
}

function drawShares(id, pairs, colorOf, unit) {
  const whole = pairs.reduce((sum, pair) => sum + pair[1], 0);
  const labels = pairs.map(([name, sum]) => `${shortened(name)} ${number((100 * sum) / whole, 0)}%`);
  const dataset = { data: pairs.map((pair) => pair[1]), backgroundColor: pairs.map(([name], rank) => colorOf(name, rank)), borderWidth: 0 };
  draw(id, "doughnut", labels, [dataset], {
    cutout: "62%",
    plugins: { tooltip: { callbacks: { label: (item) => `${number(item.raw, 1)} ${unit}` } } },
  });
}

function drawCharts(rows) {
  const users = ranked(rows, (row) => row.user, "gib_hours").slice(0, PALETTE.length);
  const colors = new Map(users.map(([user], rank) => [user, PALETTE[rank]]));
  drawTimeline(rows, colors);
  drawRanking(rows, colors);
  const servers = withRest(ranked(rows, (row) => row.server, "gib_hours"), PALETTE.length);
  drawShares("servers", servers, (_, rank) => PALETTE[rank] ?? REST_COLOR, "GiB-hours");
  const paths = ranked(rows, (row) => ACCESS[row.access] ?? "Other", "hours");
  drawShares("access", paths, (name) => PALETTE[Object.values(ACCESS).indexOf(name)] ?? REST_COLOR, "GPU hours");
}

function showTotals(rows) {
  byId("total-gib-hours").textContent = number(total(rows, "gib_hours"), 2);
  byId("total-charge").textContent = money(total(rows, "cents"));
  byId("total-hours").textContent = number(total(rows, "hours"), 1);
  byId("total-users").textContent = number(new Set(rows.map((row) => row.user)).size, 0);
}

function showAudit(rows) {
  const line = (...cells) => element("tr", "", ...cells.map((text) => element("td", "", text)));
  const { tBodies, tFoot, tHead } = byId("audit");
  tBodies[0].replaceChildren(
    ...sorted(rows).slice(0, view.rowLimit).map((row) =>
      line(row.user + (row.guess ? " ?" : ""), row.server, row.access, number(row.hours, 2),
        number(row.avg_vram_gib, 1), number(row.peak_vram_gib, 1), number(row.gib_hours, 2), money(row.cents))),
  );
  tFoot.replaceChildren(
    line("Total", "", "", number(total(rows, "hours"), 2), "", "", number(total(rows, "gib_hours"), 2), money(total(rows, "cents"))),
  );
  for (const heading of tHead.rows[0].cells) {
    if (heading.dataset.key === (view.sortKey ?? "cents")) heading.setAttribute("aria-sort", view.descending ? "descending" : "ascending");
    else heading.removeAttribute("aria-sort");
  }
  tFoot.hidden = !rows.length;
  byId("no-rows").hidden = rows.length > 0;
  byId("no-rows").textContent = currentRange().rows.length ? "Nothing matches the search." : "No GPU use was recorded in this range.";
  byId("more").hidden = rows.length <= view.rowLimit;
  byId("more").textContent = `Show all ${counted(rows.length, "row")}`;
  byId("notes").replaceChildren(...currentRange().notes.map((note) => element("li", "", note)));
}

function showServers(rows) {
  const tracked = board.servers.filter((server) => !server.planned);
  const gpus = tracked.some((server) => server.gpu_count) ? [counted(total(tracked, "gpu_count"), "GPU")] : [];
  byId("facts").textContent = [`${counted(tracked.length, "server")} tracked`, ...gpus, board.rates].join(" · ");

  const words = searchWords();
  const used = new Set(rows.map((row) => row.server));
  const shown = board.servers.filter((server) => used.has(server.name) || matches(`${server.name} ${server.gpus.join(" ")}`, words));
  byId("inventory").replaceChildren(...shown.map((server) => {
    const host = [
      server.cores && counted(server.cores, "core"),
      server.threads && counted(server.threads, "thread"),
      server.memory_gib && `${number(server.memory_gib, 0)} GiB RAM`,
    ];
    return element("li", server.planned ? "planned" : "",
      element("b", "", server.name), " ", server.planned ? element("span", "tag", "planned") : "",
      ...server.gpus.map((text) => element("p", "", text)),
      ...[host.filter(Boolean).join(" · "), server.note].filter(Boolean).map((text) => element("p", "quiet", text)));
  }));
}

function show() {
  const rows = matchingRows();
  for (const button of byId("ranges").children) button.setAttribute("aria-pressed", button.dataset.range === currentRange().name);
  byId("window").textContent = currentRange().window;
  byId("made").textContent = `Made by gpuwho, ${board.made}`;
  showTotals(rows);
  showAudit(rows);
  showServers(rows);
  drawCharts(rows);
}

function useTheme(theme) {
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
  const style = getComputedStyle(document.body);
  Chart.defaults.color = style.getPropertyValue("--quiet").trim();
  Chart.defaults.borderColor = style.getPropertyValue("--line").trim();
  Chart.defaults.font.family = style.fontFamily;
  // A chart keeps the colours that it was made with.
  for (const id of Object.keys(charts)) {
    charts[id].destroy();
    delete charts[id];
  }
  show();
}

// Browsers may refuse storage to a page that is opened from a file.
function withStorage(action) {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}

function download() {
  const lines = [board.csv_header, ...sorted(matchingRows()).map((row) => row.csv), ""];
  const link = element("a", "");
  link.href = URL.createObjectURL(new Blob([lines.join("\n")], { type: "text/csv" }));
  link.download = `gpu-bill-${currentRange().name}-${board.made.slice(0, 10)}.csv`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), REFRESH_MS);
}

async function fetchJson(path, signal) {
  // Not a relative address, which fetch refuses where the page's own holds a user name.
  const reply = await fetch(new URL(path, location.origin + location.pathname), { signal });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

function cardNow(gpu) {
  const gib = (bytes) => number(bytes === null ? null : bytes / 2 ** 30, 1);
  const idle = (seconds) => (seconds >= 3600 ? `, idle ${number(seconds / 3600, 0)} h` : "");
  const holders = gpu.procs.map((each) => `${each.owner}${each.guess ? " ?" : ""} ${gib(each.mem)} GiB${idle(each.idle_s)}`);
  const reason = holders.length || gpu.state === "free" ? [] : [gpu.reason];
  return element("li", gpu.state, element("b", "", `GPU ${gpu.index}`), ` ${gpu.state}`,
    element("p", "quiet", `${gib(gpu.mem_used)} of ${gib(gpu.mem_total)} GiB · ${number(gpu.util, 0)}%`),
    ...[...holders, ...reason].map((text) => element("p", "", text)));
}

// Cards that cannot be refreshed are taken away, or they might go on looking free.
async function refreshNow() {
  try {
    const snapshot = await fetchJson("api/snapshot", AbortSignal.timeout(2 * NOW_REFRESH_MS));
    byId("now").replaceChildren(...snapshot.gpus.map(cardNow));
    byId("now-note").textContent = snapshot.waiting ? `${counted(snapshot.waiting, "job")} waiting` : "";
  } catch (error) {
    byId("now").replaceChildren();
    byId("now-note").textContent = `Unknown: ${error.name === "Error" ? error.message : "the server does not answer"}`;
  }
  setTimeout(refreshNow, NOW_REFRESH_MS);
}

async function refresh() {
  try {
    board = await fetchJson("board.json");
    show();
  } catch (error) {
    byId("window").textContent = `${currentRange().window} (cannot refresh: ${error.message})`;
  }
}

Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false });
Object.assign(Chart.defaults.plugins.legend, { position: "bottom" });
Object.assign(Chart.defaults.plugins.legend.labels, { boxWidth: 10, boxHeight: 10 });

for (const button of byId("ranges").children) {
  button.addEventListener("click", () => {
    Object.assign(view, { range: button.dataset.range, rowLimit: ROWS_AT_FIRST });
    history.replaceState(null, "", `#${view.range}`);
    show();
  });
}
for (const heading of byId("audit").tHead.rows[0].cells) {
  heading.addEventListener("click", () => {
    const { key } = heading.dataset;
    view.descending = key === (view.sortKey ?? "cents") ? !view.descending : heading.cellIndex > 2;
    view.sortKey = key;
    showAudit(matchingRows());
  });
}
byId("search").addEventListener("input", show);
byId("export").addEventListener("click", download);
byId("audit-csv").addEventListener("click", download);
byId("more").addEventListener("click", () => {
  view.rowLimit = Infinity;
  showAudit(matchingRows());
});
byId("theme").addEventListener("click", () => {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem("gpuwho-theme", theme));
  useTheme(theme);
});

useTheme(withStorage((storage) => storage.getItem("gpuwho-theme")) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
if ("live" in document.body.dataset) {
  setInterval(refresh, REFRESH_MS);
  refreshNow();
}
