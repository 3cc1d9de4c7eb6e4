// Three planes through a map over a background. Volumes are deflated bytes, x fastest, -127 to 127.
"use strict";

const TOP = 127;
const PLANES = [[1, 2, "PA"], [0, 2, "LR"], [0, 1, "LR"]];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };

async function unpack(volume) {
  const bytes = Uint8Array.from(atob(volume.data), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return { ...volume, values: new Int8Array(await new Response(stream).arrayBuffer()) };
}

function valueAt(volume, place) {
  let index = 0;
  for (let axis = 2; axis >= 0; axis--) {
    const step = Math.round((place[axis] - volume.origin[axis]) / volume.spacing[axis]);
    if (step < 0 || step >= volume.shape[axis]) return 0;
    index = index * volume.shape[axis] + step;
  }
  return volume.values[index];
}

// The background between its voxels, within one plane.
function blendedAt(volume, place, across, up) {
  const [a, b] = [across, up].map((axis) => (place[axis] - volume.origin[axis]) / volume.spacing[axis]);
  const corner = [...place];
  let sum = 0;
  for (let i = Math.floor(a); i <= Math.floor(a) + 1; i++) {
    for (let j = Math.floor(b); j <= Math.floor(b) + 1; j++) {
      corner[across] = volume.origin[across] + i * volume.spacing[across];
      corner[up] = volume.origin[up] + j * volume.spacing[up];
      sum += (1 - Math.abs(a - i)) * (1 - Math.abs(b - j)) * valueAt(volume, corner);
    }
  }
  return sum;
}

async function startViewer(root) {
  const content = JSON.parse(root.querySelector("script").textContent);
  const [choice, slider, button, bar] = ["select", "input", "button", ".bar canvas"].map((s) => root.querySelector(s));
  const canvases = [...root.querySelectorAll(".planes canvas")];
  const say = (name, words) => (root.querySelector(`.${name}`).textContent = words);
  const background = await unpack(content.background);
  const start = background.origin.map((centre, axis) => centre - background.spacing[axis] / 2);
  const extent = background.shape.map((count, axis) => count * background.spacing[axis]);
  const zoom = Math.min(320 / Math.max(extent[1], extent[2]), 980 / (2 * extent[0] + extent[1]));
  let map, cursor;

  const inUnits = (level) => Number(((level * map.reach) / TOP).toPrecision(2));
  const colourOf = (level) =>
    level && Math.abs(level) >= slider.valueAsNumber ? content.colours[Math.round(((level + TOP) * (TOP - 1)) / (2 * TOP))] : null;

  function drawPlane(canvas, [across, up, letters]) {
    const { width, height } = canvas;
    const context = canvas.getContext("2d");
    const image = context.createImageData(width, height);
    const place = [...cursor];
    for (let row = 0, byte = 0; row < height; row++) {
      place[up] = start[up] + (height - row - 0.5) / zoom;
      for (let column = 0; column < width; column++, byte += 4) {
        place[across] = start[across] + (column + 0.5) / zoom;
        const colour = colourOf(valueAt(map, place));
        if (colour) image.data.set(colour, byte);
        else image.data.fill(2 * blendedAt(background, place, across, up), byte, byte + 3);
        image.data[byte + 3] = 255;
      }
    }
    context.putImageData(image, 0, 0);
    context.fillStyle = "#ffffff80";
    context.fillRect(Math.floor((cursor[across] - start[across]) * zoom), 0, 1, height);
    context.fillRect(0, Math.floor(height - (cursor[up] - start[up]) * zoom), width, 1);
    context.fillStyle = "#eee";
    context.font = "13px Arial";
    context.fillText(letters[0], 2, 14);
    context.fillText(letters[1], width - 12, 14);
  }

  function draw() {
    canvases.forEach((canvas, number) => drawPlane(canvas, PLANES[number]));
    const place = cursor.map((mm, axis) => `${"xyz"[axis]} = ${Math.round(mm)}`).join(", ");
    say("place", `${place} mm: ${inUnits(valueAt(map, cursor))}`);
    say("threshold", inUnits(slider.valueAsNumber));
    const context = bar.getContext("2d");
    for (let level = -TOP; level <= TOP; level++) {
      context.fillStyle = `rgb(${colourOf(level) ?? [64, 64, 64]})`;
      context.fillRect(level + TOP, 0, 1, 1);
    }
  }

  async function choose() {
    const chosen = choice.selectedIndex;
    const unpacked = await unpack(content.maps[chosen]);
    if (chosen !== choice.selectedIndex) return;
    map = unpacked;
    cursor = [...map.peak];
    slider.value = Math.ceil((TOP * map.threshold) / map.reach);
    say("reading", map.reading);
    say("low", inUnits(-TOP));
    say("high", inUnits(TOP));
    draw();
  }

  canvases.forEach((canvas, number) => {
    const [across, up] = PLANES[number];
    canvas.width = Math.round(extent[across] * zoom);
    canvas.height = Math.round(extent[up] * zoom);
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      if (!event.buttons) return;
      cursor[across] = start[across] + (extent[across] * event.offsetX) / canvas.clientWidth;
      cursor[up] = start[up] + extent[up] * (1 - event.offsetY / canvas.clientHeight);
      draw();
    };
    canvas.onkeydown = (event) => {
      if (!(event.key in ARROWS)) return;
      event.preventDefault();
      [across, up].forEach((axis, side) => (cursor[axis] += ARROWS[event.key][side] * map.spacing[axis]));
      draw();
    };
  });
  choice.append(...content.maps.map(({ name }) => new Option(name)));
  choice.onchange = choose;
  slider.oninput = draw;
  button.onclick = () => {
    cursor = [...map.peak];
    draw();
  };
  await choose();
}

document.querySelectorAll(".viewer").forEach(startViewer);
