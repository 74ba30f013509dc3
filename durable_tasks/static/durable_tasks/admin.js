// Keeps a live page fresh, and adds the box that selects a whole list. Every page works without it.
"use strict";
{
  const main = document.getElementById("content-main");

  const selectAll = document.getElementById("durable-select-all");
  if (selectAll) {
    const boxes = [...main.querySelectorAll("input[name=id]")];
    const later = main.querySelector("input[name=all]");
    const tickAll = (checked) => boxes.forEach((box) => (box.checked = checked));
    selectAll.hidden = false;
    selectAll.form.addEventListener("change", ({ target }) => {
      if (target === selectAll) tickAll(selectAll.checked);
      // Later pages with no row ticked mean every match, so the boxes must never suggest less.
      if (later?.checked && !boxes.some((box) => box.checked)) {
        if (target === later) tickAll(true);
        else later.checked = false;
      }
      selectAll.checked = boxes.every((box) => box.checked);
    });
  }

  // Changes only what differs, so that focus, scrolling and opened tracebacks survive.
  function morph(old, fresh) {
    if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
      old.replaceWith(fresh);
    } else if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    } else if (!old.isEqualNode(fresh)) {
      for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
        if (name === "open") continue;
        if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
        else old.removeAttribute(name);
      }
      const olds = [...old.childNodes];
      const freshes = [...fresh.childNodes];
      freshes.forEach((node, n) => (olds[n] ? morph(olds[n], node) : old.append(node)));
      olds.slice(freshes.length).forEach((node) => node.remove());
    }
  }

  // Returns false once the page is no longer ours to see, as after logging out.
  async function refresh() {
    const response = await fetch(location.href, {
      headers: { "X-Durable-Refresh": "1" },
      redirect: "manual",
      signal: AbortSignal.timeout(30_000),
    });
    if (response.status >= 500) throw new Error(response.statusText);
    if (!response.ok) return false;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const opened = [...main.querySelectorAll("details")].map((details) => [details.id, details.open]);
    morph(main, page.getElementById("content-main"));
    for (const [id, open] of opened) document.getElementById(id)?.toggleAttribute("open", open);
    return true;
  }

  async function stayLive(button) {
    const labels = { live: "Live", paused: "Paused", lost: "Reconnecting", over: "Reload to go on" };
    let paused = false;
    const show = (state) => {
      button.className = state;
      button.textContent = labels[state];
    };
    button.onclick = () => show((paused = !paused) ? "paused" : "live");
    button.hidden = false;
    show("live");
    while (main.dataset.refresh) {
      await new Promise((resolve) => setTimeout(resolve, main.dataset.refresh * 1000));
      if (paused || document.hidden) continue;
      try {
        if (!(await refresh())) {
          button.onclick = () => location.reload();
          return show("over");
        }
        if (!paused) show("live");
      } catch {
        if (!paused) show("lost");
      }
    }
    button.hidden = true;
  }

  if (main.dataset.refresh) stayLive(document.getElementById("durable-live"));
}
