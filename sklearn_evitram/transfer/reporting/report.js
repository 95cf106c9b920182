// Links the map and the list. The page is complete without this script.
const items = [...document.querySelectorAll("details")];
const itemOf = new Map(items.map((item) => [item.dataset.cluster, item]));
const marks = document.querySelectorAll("svg [data-cluster]");
const list = document.querySelector(".list");
const search = document.querySelector("input");
const statusLine = document.querySelector(".status");
const hint = statusLine.textContent;

// Highlights the cluster of `item`, or else the clusters that match the filter.
function highlightCluster(item) {
  for (const mark of marks) {
    const own = itemOf.get(mark.dataset.cluster);
    mark.classList.toggle("dimmed", item ? own !== item : own.hidden);
  }
  const name = item?.querySelector(".name").innerText.replace(/\n/g, "; ");
  statusLine.textContent = item ? `${item.dataset.cluster}: ${name}` : hint;
}

function filterClusters() {
  const query = search.value.trim().toLowerCase();
  for (const item of items) {
    item.hidden = !item.textContent.toLowerCase().includes(query);
  }
  highlightCluster();
}

for (const element of [...marks, ...items]) {
  const item = itemOf.get(element.dataset.cluster);
  element.addEventListener("pointerenter", () => highlightCluster(item));
  element.addEventListener("pointerleave", () => highlightCluster());
}
for (const mark of marks) {
  mark.addEventListener("click", () => {
    const selected = itemOf.get(mark.dataset.cluster);
    for (const item of items) item.open = item === selected;
    selected.hidden = false;
    list.scrollTop = selected.offsetTop - list.firstChild.offsetHeight;
    if (list.scrollHeight <= list.clientHeight) selected.scrollIntoView({ block: "nearest" });
  });
}
for (const button of document.querySelectorAll("button")) {
  const { key } = button.dataset;
  let sign = -1;
  button.addEventListener("click", () => {
    sign = -sign;
    items.sort((a, b) => sign * (a.dataset[key] - b.dataset[key]));
    list.lastChild.append(...items);
  });
}
search.addEventListener("input", filterClusters);
