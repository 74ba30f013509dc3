// Keeps a page current while a worker moves things on. The site also works without it.

// A region is replaced only when its data-live value changes, so typing in a form is safe.
async function refresh() {
  const response = await fetch(document.body.dataset.refresh);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(region.id);
    if (next && next.dataset.live !== region.dataset.live) region.replaceWith(next);
  }
}

function countDown() {
  for (const time of document.querySelectorAll("[data-countdown]")) {
    const left = Math.max(0, Math.ceil((new Date(time.dateTime) - Date.now()) / 1000));
    const minutes = Math.floor(left / 60);
    if (left < 3600) time.textContent = `in ${minutes ? `${minutes} min ` : ""}${left % 60} s`;
  }
}

// A refresh during a submit could use up the message meant for the next page.
let leaving = false;
addEventListener("submit", () => (leaving = true));
addEventListener("pageshow", () => (leaving = false));

async function keepCurrent() {
  countDown();
  // A failure means that the site is restarting; the next round tries again.
  if (!leaving && !document.hidden) await refresh().catch(() => {});
  countDown();
  setTimeout(keepCurrent, 1000);
}

if (document.body.dataset.refresh) keepCurrent();
