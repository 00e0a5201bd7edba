const $ = id => document.getElementById(id);
const canvas = $("view"), pen = canvas.getContext("2d");
const DRAG = 6; // Screen pixels from which a press is a box.

async function ask(name, body = {}) {
  const reply = await fetch(name, {method: "POST", body: JSON.stringify(body)}).catch(() => {
    throw new Error("canon-gym prompt has stopped. Start it again, and open the address that it prints.");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

function say(text, error = false) {
  $("status").textContent = text;
  $("status").className = error ? "error" : "";
}

const state = await (await ask("state")).json();
const roles = Object.keys(state.roles), history = [];
const place = {episode: 0, camera: state.cameras[0], frame: 0};
let parts = state.parts, saved = JSON.stringify(parts), role = "target";
let active = null; // The part that the next mark joins.
let shown = {}, drag = null, working = false;

const isMarks = ({prompt}) => Boolean(prompt.points || prompt.box);
const isHere = ({camera, prompt}) =>
  camera === place.camera && (prompt.frame ?? 0) === place.frame && (prompt.episode ?? place.episode) === place.episode;
const marksHere = () => parts.filter(part => isMarks(part) && isHere(part));

// One request at a time. Whatever changed meanwhile is fetched next, and what was passed over never is.
async function refresh() {
  if (working) return;
  working = true;
  document.body.className = "busy";
  try {
    for (;;) {
      const where = JSON.stringify(place), marks = JSON.stringify(marksHere());
      if (shown.where !== where) {
        const reply = await ask("frame", place);
        const [width, height] = JSON.parse(reply.headers.get("Size"));
        shown = {where, width, height, marks: "[]", image: await createImageBitmap(await reply.blob())};
      } else if (shown.marks !== marks) {
        if (!shown.masks) say("SAM 2 is reading this frame. Further clicks on it will be quick.");
        shown.masks = await createImageBitmap(await (await ask("masks", {...place, parts: marksHere()})).blob());
        shown.marks = marks;
        if (!$("status").textContent.startsWith("Saved")) say("");
      } else break;
      draw();
    }
  } catch (error) {
    say(error.message, true);
  }
  working = false;
  document.body.className = "";
}

function draw() {
  if (!shown.image) return;
  const scale = Math.min(canvas.parentNode.clientWidth / shown.width, Math.max(innerHeight - 150, 200) / shown.height);
  const [width, height] = [shown.width * scale, shown.height * scale];
  Object.assign(canvas.style, {width: `${width}px`, height: `${height}px`});
  Object.assign(canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
  pen.scale(devicePixelRatio, devicePixelRatio);
  for (const layer of [shown.image, shown.masks]) if (layer) pen.drawImage(layer, 0, 0, width, height);
  if (shown.where !== JSON.stringify(place)) return;
  const box = ([left, top, right, bottom]) =>
    pen.strokeRect(left * scale, top * scale, (right - left) * scale, (bottom - top) * scale);
  Object.assign(pen, {font: "bold 14px sans-serif", textAlign: "center", textBaseline: "middle"});
  for (const part of marksHere()) {
    const colour = state.roles[part.role];
    Object.assign(pen, {strokeStyle: colour, lineWidth: part === active ? 2.5 : 1});
    if (part.prompt.box) box(part.prompt.box);
    for (const [key, sign, fill] of [["points", "+", "white"], ["negative", "\u2212", "black"]]) {
      for (const [x, y] of part.prompt[key] ?? []) {
        pen.beginPath();
        pen.arc(x * scale, y * scale, 7, 0, 2 * Math.PI);
        pen.fillStyle = fill;
        pen.fill();
        pen.stroke();
        pen.fillStyle = fill === "white" ? "black" : "white";
        pen.fillText(sign, x * scale, y * scale);
      }
    }
  }
  Object.assign(pen, {strokeStyle: state.roles[role], lineWidth: 2.5});
  if (drag?.box) box(drag.box);
}

function button(text, action, {colour, pressed, label} = {}) {
  const made = Object.assign(document.createElement("button"), {textContent: text, onclick: action});
  if (colour) {
    made.className = "role";
    made.style.setProperty("--colour", colour);
    made.setAttribute("aria-pressed", pressed);
  }
  if (label) made.setAttribute("aria-label", label);
  return made;
}

function describe({camera, role, prompt}) {
  const count = (points, name) => points && `${points.length} ${name}`;
  return [
    role,
    state.cameras.length > 1 || camera !== place.camera ? camera : "",
    state.episodes.length > 1 && (prompt.episode === undefined ? "every episode" : `episode ${prompt.episode}`),
    `frame ${prompt.frame ?? 0}`,
    prompt.box && "box",
    count(prompt.points, "on"),
    count(prompt.negative, "off"),
    (prompt.text ?? prompt.pick) && `"${prompt.text ?? prompt.pick}" (words: no mask is shown)`,
  ].filter(Boolean).join(", ");
}

function update() {
  $("episode").value = place.episode;
  $("camera").value = place.camera;
  for (const id of ["slider", "frame"]) {
    Object.assign($(id), {max: state.episodes[place.episode].frames - 1, value: place.frame});
  }
  $("roles").replaceChildren(...roles.map(name =>
    button(name, () => choose(name), {colour: state.roles[name], pressed: name === role})));
  $("parts").replaceChildren(...parts.map(part => {
    const row = document.createElement("li");
    row.append(
      button(describe(part), () => open(part), {colour: state.roles[part.role], pressed: part === active}),
      button("\u00d7", () => edit(() => parts.splice(parts.indexOf(part), 1)), {label: "Remove this part"}));
    return row;
  }));
  $("undo").disabled = !history.length;
  draw();
  refresh();
}

function choose(name, part = marksHere().findLast(each => each.role === name)) {
  [role, active] = [name, part ?? null];
  update();
}

function move(change) {
  Object.assign(place, change);
  place.episode = Math.min(place.episode, state.episodes.length - 1);
  place.frame = Math.max(0, Math.min(Math.round(place.frame) || 0, state.episodes[place.episode].frames - 1));
  choose(role);
}

function open(part) {
  if (!state.cameras.includes(part.camera)) return say(`This session does not show the camera ${part.camera}.`, true);
  move({camera: part.camera, episode: part.prompt.episode ?? place.episode, frame: part.prompt.frame ?? 0});
  choose(part.role, marksHere().includes(part) ? part : null);
}

function edit(change) {
  history.push(JSON.stringify(parts));
  change();
  say("");
  choose(role, parts.includes(active) ? active : undefined);
}

function undo() {
  if (history.length) parts = JSON.parse(history.pop());
  choose(role);
}

function mark(key, value) {
  if (key === "negative" && !active) return say(`First click on the ${role}, or drag a box around it.`, true);
  edit(() => {
    if (!active) {
      const episode = state.episodes.length > 1 ? {episode: place.episode} : {};
      parts.push(active = {camera: place.camera, role, prompt: {frame: place.frame, ...episode}});
    }
    active.prompt[key] = key === "box" ? value : [...active.prompt[key] ?? [], value];
  });
}

function pixel(event) {
  const {left, top, width, height} = canvas.getBoundingClientRect();
  const within = (share, size) => Math.round(10 * Math.max(0, Math.min(share, 1)) * size) / 10;
  return [within((event.clientX - left) / width, shown.width), within((event.clientY - top) / height, shown.height)];
}

canvas.oncontextmenu = event => event.preventDefault();
canvas.onpointerdown = event => {
  if (shown.where !== JSON.stringify(place)) return;
  canvas.setPointerCapture(event.pointerId);
  drag = {start: pixel(event), x: event.clientX, y: event.clientY, negative: event.shiftKey || event.button === 2};
};
canvas.onpointermove = event => {
  if (!drag || drag.negative) return;
  const [[x0, y0], [x1, y1]] = [drag.start, pixel(event)];
  const far = Math.hypot(event.clientX - drag.x, event.clientY - drag.y) >= DRAG && x0 !== x1 && y0 !== y1;
  drag.box = far && [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
  draw();
};
canvas.onpointerup = () => {
  if (!drag) return;
  const {box, negative, start} = drag;
  drag = null;
  mark(box ? "box" : negative ? "negative" : "points", box || start);
};

$("save").onclick = async () => {
  const now = JSON.stringify(parts);
  try {
    say(await (await ask("save", {parts})).json());
    saved = now;
  } catch (error) {
    say(error.message, true);
  }
};
$("undo").onclick = undo;
$("part").onclick = () => choose(role, null);
$("back").onclick = () => move({frame: place.frame - 1});
$("forward").onclick = () => move({frame: place.frame + 1});
$("slider").oninput = $("frame").onchange = ({target}) => move({frame: Number(target.value)});
$("episode").onchange = ({target}) => move({episode: Number(target.value), frame: 0});
$("camera").onchange = ({target}) => move({camera: target.value});
onresize = draw;
onbeforeunload = event => {
  if (JSON.stringify(parts) !== saved) event.preventDefault();
};
onkeydown = event => {
  if (event.target.matches("#frame, select") || event.altKey) return;
  const keys = event.ctrlKey || event.metaKey
    ? {z: undo, s: $("save").onclick}
    : {ArrowLeft: $("back").onclick, ArrowRight: $("forward").onclick, n: $("part").onclick,
       ...Object.fromEntries(roles.map((name, index) => [index + 1, () => choose(name)]))};
  if (keys[event.key]) {
    event.preventDefault();
    keys[event.key]();
  }
};

$("name").textContent = state.name;
$("episode").append(...state.episodes.map(({name}, index) =>
  new Option(name === `episode ${index}` ? name : `episode ${index}: ${name}`, index)));
$("camera").append(...state.cameras.map(name => new Option(name, name)));
$("episode").hidden = state.episodes.length < 2;
$("camera").hidden = state.cameras.length < 2;
choose(role);
