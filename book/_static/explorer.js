// Draws `window.explored`, which book/explorer.ipynb makes from the run records.
(() => {
  const root = document.getElementById("explorer");
  root.innerHTML = `
    <form autocomplete="off">
      ${["Dataset", "Score", "Layer", "Head"].map((words) =>
        `<div><label for="pick-${words}">${words}</label><select id="pick-${words}" name="${words}"></select></div>`).join("")}
      <div class="wide"><label for="pick-k">Edges to keep: <b></b></label><input id="pick-k" name="k" type="range" min="0"></div>
    </form>
    <div class="drawings"></div>
    <p class="run"></p>
    <p class="kept" aria-live="polite"></p>
    <div class="scores" role="img"></div>
    <table class="table"></table>`;
  const form = root.querySelector("form"), pick = form.elements;
  const [BLUE, RED] = ["#2e86c1", "#d55e00"];
  const ink = () => getComputedStyle(root).color;
  const stepName = (step) => (step.k ? `top-${step.k}` : "all");

  // The choices are kept in the address, so that they outlast Back and can be shared.
  function remember(step) {
    const address = new URL(location);
    for (const select of form.querySelectorAll("select")) address.searchParams.set(select.name.toLowerCase(), select.value);
    address.searchParams.set("edges", stepName(step));
    history.replaceState(null, "", address);
  }
  const asked = new URLSearchParams(location.search);

  function offer(select, values, preferred) {
    const before = select.value || asked.get(select.name.toLowerCase()) || preferred;
    if (values.join("\n") !== [...select.options].map((o) => o.value).join("\n")) {
      select.replaceChildren(...values.map((value) => new Option(value, value)));
      select.value = values.includes(before) ? before : values[0];
    }
    return select.value;
  }
  const numbers = (items) => items.map((_, place) => String(place + 1));

  function plot(element, traces, layout) {
    const clear = "rgba(0,0,0,0)";
    const shared = { width: element.clientWidth, paper_bgcolor: clear, plot_bgcolor: clear, font: { color: ink(), size: 13 } };
    Plotly.react(element, traces, { ...shared, ...layout }, { staticPlot: true });
  }

  function drawGraph(element, shown, weights, kept) {
    const { places, edges, atoms, centre } = shown, traces = [], labels = [];
    edges.forEach(([source, target], edge) => {
      const [a, b, weight] = [places[source], places[target], weights[edge]];
      const words = weight < 0.005 ? "<.01" : weight.toFixed(2).replace(/^0/, "");
      if (!atoms) labels.push({ x: 1.36 * a[0], y: 1.32 * a[1], text: words.replace("<", "&lt;"), showarrow: false,
        opacity: kept[edge] ? 1 : 0.45, font: source === centre ? { color: "white" } : {} });
      if (source === target) return;
      const end = atoms ? [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2] : a; // a bond has a half for each direction
      const line = kept[edge] ? { color: BLUE, width: 0.8 + 14 * weight } : { color: "#999", width: 1, dash: "dot" };
      traces.push({ x: [b[0], end[0]], y: [b[1], end[1]], mode: "lines", line });
    });
    const nodes = { x: places.map((p) => p[0]), y: places.map((p) => p[1]) };
    traces.push(atoms
      ? { ...nodes, mode: "markers+text", text: atoms.map((atom) => (atom === "C" ? "" : atom)), textfont: { color: "black", size: 11 },
          marker: { size: atoms.map((atom) => (atom === "C" ? 4 : 17)), color: "#ddd", opacity: 1, line: { color: "#555", width: 1 } } }
      : { ...nodes, mode: "markers", marker: { size: places.map((_, node) => (node === centre ? 38 : 15)), color: shown.agreement,
          cmin: 0, cmax: 1, colorscale: [[0, "white"], [1, "#1a5276"]], opacity: 1, line: { color: "#888", width: 1 } } });
    const axis = { visible: false, ...(atoms ? {} : { range: [-1.6, 1.6] }) };
    const span = (values) => Math.max(...values) - Math.min(...values) + 1.5; // with room for the atoms at its ends
    const height = atoms ? Math.min(Math.max(element.clientWidth * span(nodes.y) / span(nodes.x), 140), 300) : 230;
    plot(element, traces, { height, margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false, annotations: labels,
      xaxis: axis, yaxis: { ...axis, scaleanchor: "x" } });
  }

  function drawScores(shown, now) {
    const element = root.querySelector(".scores"), steps = shown.steps.filter((step) => step.scores);
    element.hidden = steps.length < 2;
    if (element.hidden) return;
    element.setAttribute("aria-label", `Test ${shown.metric} against the edges kept; the sentence above gives the values.`);
    const line = (name, column, color, symbol) => ({ name, x: steps.map(stepName), y: steps.map((s) => s.scores[column]), mode: "lines+markers",
      line: { color }, marker: { symbol, opacity: 1, size: steps.map((step) => (step === now ? 16 : 6)) } });
    plot(element, [line("tested on whole graphs", 0, RED, "circle"), line("tested on thinned graphs", 1, BLUE, "square")], {
      height: 250, margin: { l: 60, r: 10, t: 10, b: 30 }, legend: { orientation: "h", y: -0.2 },
      xaxis: { type: "category", showgrid: false }, yaxis: { title: { text: `test ${shown.metric}` }, gridcolor: "#8884" } });
  }

  function sentence(shown, step, kept) {
    const all = shown.steps.at(-1).scores[0].toFixed(3), mean = `Scores are means over the first ${shown.seeds} seeds.`;
    if (!step.k) return `With every edge, the test ${shown.metric} is ${all}. ${mean} Move the slider to drop edges.`;
    const share = step.share ? `, and ${Math.round(100 * step.share)}% in the dataset` : "";
    const words = `Top-${step.k} of all the trained heads keeps ${kept.filter(Boolean).length} of the ${kept.length} edges here${share}.`;
    if (!step.scores) return `${words} No model was trained on them for this dataset and score.`;
    return `${words} A new GAT trained on them scores ${step.scores[0].toFixed(3)} on whole test graphs, against ${all} with every edge. ` +
      `It scores ${step.scores[1].toFixed(3)} if its test graphs are thinned too. ${mean}`;
  }

  function update(event) {
    const scores = explored[offer(pick.Dataset, Object.keys(explored), "PPI")];
    const shown = scores[offer(pick.Score, Object.keys(scores))], states = Object.entries(shown.states);
    const layers = shown.states.trained.layers, layer = offer(pick.Layer, numbers(layers), "2") - 1;
    const head = offer(pick.Head, numbers(layers[layer])) - 1;
    pick.k.max = shown.steps.length - 1;
    if (!event) pick.k.value = shown.steps.findIndex((step) => !step.k || stepName(step) === asked.get("edges")); // "all" is last
    const step = shown.steps[pick.k.value], keptIn = (state) => state.kept[step.k] ?? shown.edges.map(() => true);
    form.querySelector("b").textContent = pick.k.ariaValueText = stepName(step);
    if (event?.type === "input") remember(step);

    const drawings = root.querySelector(".drawings");
    drawings.classList.toggle("molecules", Boolean(shown.atoms));
    if (drawings.children.length !== states.length) {
      drawings.innerHTML = '<figure><figcaption></figcaption><div role="img"></div></figure>'.repeat(states.length);
    }
    states.forEach(([title, state], place) => {
      const [caption, element] = drawings.children[place].children, { weights } = state.layers[layer][head];
      caption.textContent = title;
      element.setAttribute("aria-label", `${title} attention, with weights from ${Math.min(...weights)} to ${Math.max(...weights)}`);
      drawGraph(element, shown, weights, keptIn(state));
    });
    root.querySelector(".run").textContent = `The pictures are from the run of seed 0, whose heads have a width of ${shown.width}.`;
    root.querySelector(".kept").textContent = sentence(shown, step, keptIn(shown.states.trained));
    drawScores(shown, step);

    const table = root.querySelector("table"), measured = states.map(([, state]) => state.layers[layer][head].metrics);
    const row = (tag, cells) => {
      const line = document.createElement("tr");
      line.append(...cells.map((textContent) => Object.assign(document.createElement(tag), { textContent })));
      return line;
    };
    table.replaceChildren(row("th", ["This head", ...states.map(([title]) => title)]),
      ...Object.keys(measured[0]).map((name) => row("td", [name, ...measured.map((each) => each[name].toFixed(3))])));
  }

  form.addEventListener("input", update);
  new ResizeObserver(update).observe(form);
  new MutationObserver(update).observe(document.documentElement, { attributeFilter: ["data-theme"] });
  update();
})();
