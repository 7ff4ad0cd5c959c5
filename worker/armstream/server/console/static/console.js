// Keeps the parts marked data-live current, and says so whenever they are not.
const EVERY_MS = 3000;
const SLOW_MS = 5000;
const pause = document.getElementById("pause");
const isPaused = () => pause.getAttribute("aria-pressed") === "true";

// The button is green only while there is no reason why the figures may be out of date.
function showState(reason) {
  const stale = document.querySelector("[data-stale]")?.dataset.stale;
  const why = isPaused() ? "Updates paused" : reason || stale;
  pause.textContent = why || "Live";
  pause.className = why ? "warn" : "good";
}

// Returns why the part had to stay as it is, if it had to.
function replace(part, fresh) {
  const selection = getSelection();
  if (!fresh || fresh.innerHTML === part.innerHTML) return;
  if (!selection.isCollapsed && selection.containsNode(part, true)) return "Paused while text is selected";
  // A browser drops the click if its link is replaced between the press and the release.
  if (part.matches(":active")) return "Paused while you press";
  const nameOf = (element) => element.href ?? element.ariaLabel;
  const focused = part.contains(document.activeElement) && nameOf(document.activeElement);
  part.replaceChildren(...fresh.childNodes);
  [...part.querySelectorAll("a, .chart")].find((element) => nameOf(element) === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const address = document.querySelector("link[rel=canonical]")?.href ?? location.href;
  const answer = await fetch(address, { signal: AbortSignal.timeout(30000) });
  if (answer.status >= 500) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  // The session has ended, or the experiment has come or gone.
  if (fresh.body.dataset.page !== document.body.dataset.page) return location.reload();
  const parts = [...document.querySelectorAll("[data-live]")];
  return parts.map((part) => replace(part, fresh.getElementById(part.id))).find(Boolean);
}

async function keepCurrent() {
  if (!document.hidden && !isPaused()) {
    const offline = document.getElementById("offline");
    const slow = setTimeout(showState, SLOW_MS, "Waiting for the server");
    try {
      showState(await refresh());
      offline.hidden = true;
    } catch {
      showState("Updates stopped");
      offline.hidden = false;
    }
    clearTimeout(slow);
  }
  setTimeout(keepCurrent, EVERY_MS);
}

if (pause) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    pause.setAttribute("aria-pressed", String(!isPaused()));
    showState();
  });
  showState();
  setTimeout(keepCurrent, EVERY_MS);
}

// A chart that has the focus tells the values of one strip, which the arrow keys or a tap choose.
const reading = document.getElementById("reading");
const stripOf = new Map();
const tipsOf = (chart) => [...chart.querySelectorAll(".tip")];

function read(chart, wanted = stripOf.get(chart.ariaLabel) ?? Infinity) {
  const tips = tipsOf(chart);
  const strip = Math.max(Math.min(wanted, tips.length - 1), 0);
  stripOf.set(chart.ariaLabel, strip);
  tips.forEach((tip, place) => tip.classList.toggle("read", place === strip));
  reading.textContent = tips[strip].textContent;
}

addEventListener("focusin", ({ target }) => target.matches(".chart") && read(target));
addEventListener("focusout", () => (reading.textContent = ""));
addEventListener("click", ({ target }) => {
  const chart = target.matches(".tip") && target.closest(".chart");
  if (chart) read(chart, tipsOf(chart).indexOf(target));
});
addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (!step || event.altKey || !event.target.matches(".chart")) return;
  event.preventDefault();
  read(event.target, stripOf.get(event.target.ariaLabel) + step);
});

// A page that Back brings out of the browser's cache has what was typed for the page after it.
addEventListener("pageshow", ({ persisted }) => persisted && [...document.forms].forEach((form) => form.reset()));

// "All experiments" leads back to the search, the filter and the page that this tab last showed.
addEventListener("pageshow", () => {
  if (document.body.dataset.page === "experiments") return sessionStorage.setItem("list", location.search);
  for (const link of document.querySelectorAll('main a[href="/"]')) link.search = sessionStorage.getItem("list") ?? "";
});
