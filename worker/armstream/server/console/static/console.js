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
  const focused = part.contains(document.activeElement) && document.activeElement.href;
  part.replaceChildren(...fresh.childNodes);
  [...part.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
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

// "All experiments" leads back to the search, the filter and the page that this tab last showed.
addEventListener("pageshow", () => {
  if (document.body.dataset.page === "experiments") return sessionStorage.setItem("list", location.search);
  for (const link of document.querySelectorAll('main a[href="/"]')) link.search = sessionStorage.getItem("list") ?? "";
});
