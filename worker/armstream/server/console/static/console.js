// Keeps the parts marked data-live current, and leaves forms, focus and selections alone.
const EVERY_MS = 3000;
const pause = document.getElementById("pause");
const isPaused = () => pause.getAttribute("aria-pressed") === "true";

function replace(part, fresh) {
  const selection = getSelection();
  if (!fresh || fresh.innerHTML === part.innerHTML) return;
  if (!selection.isCollapsed && selection.containsNode(part, true)) return;
  const focused = part.contains(document.activeElement) && document.activeElement.href;
  part.replaceChildren(...fresh.childNodes);
  [...part.querySelectorAll("a")].find((it) => it.href === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
  if (answer.status >= 500) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  // The session has ended, or the experiment has come or gone.
  if (fresh.body.dataset.page !== document.body.dataset.page) return location.reload();
  for (const part of document.querySelectorAll("[data-live]")) {
    replace(part, fresh.getElementById(part.id));
  }
}

async function keepCurrent() {
  if (!document.hidden && !isPaused()) {
    document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepCurrent, EVERY_MS);
}

if (pause) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    pause.setAttribute("aria-pressed", String(!isPaused()));
    pause.textContent = isPaused() ? "Updates paused" : "Live";
  });
  setTimeout(keepCurrent, EVERY_MS);
}
