// Lays out an acyclic graph from top to bottom, in layers.
//
// A value that skips layers travels in one lane, which all of its users branch from. Positions
// across come from a few sweeps that pull each slot towards its neighbours.

const LAYER_GAP = 26;
const BOX_GAP = 18;
const LANE_GAP = 10;

/**
 * `items` are `{id, after, width, height}`, each after those that it names. Sets the `x` and `y`
 * of each, and returns the whole size and the edges as `{from, path}`.
 */
export function layOut(items) {
  if (!items.length) return { width: 0, height: 0, edges: [] };
  const layers = layersOf(items);
  for (const side of ["above", "below", "above"]) {
    for (const layer of side === "above" ? layers : layers.toReversed()) pullTowards(layer, side);
  }

  const slots = layers.flat();
  const left = slots.reduce(
    (least, slot) => Math.min(least, slot.centre - slot.width / 2),
    Infinity,
  );
  let [width, top] = [0, 0];
  for (const layer of layers) {
    const bottom = top + layer.reduce((most, slot) => Math.max(most, slot.height), 0);
    for (const slot of layer) {
      Object.assign(slot, { centre: Math.round(slot.centre - left), top, bottom });
      if (!slot.isLane) Object.assign(slot.item, { x: slot.centre - slot.width / 2, y: top });
      width = Math.max(width, slot.centre + slot.width / 2);
    }
    top = bottom + LAYER_GAP;
  }
  return { width, height: top - LAYER_GAP, edges: edgesOf(slots) };
}

/** Each item is one layer below its lowest source. One without sources is just above its first user. */
function depthsOf(items) {
  const depths = new Map();
  const firstUses = new Map();
  for (const { id, after } of items) {
    const depth = after.reduce((most, source) => Math.max(most, depths.get(source) + 1), 0);
    depths.set(id, depth);
    for (const source of after)
      firstUses.set(source, Math.min(firstUses.get(source) ?? depth, depth));
  }
  for (const { id, after } of items) {
    if (!after.length && firstUses.has(id)) depths.set(id, firstUses.get(id) - 1);
  }
  return depths;
}

function layersOf(items) {
  const depths = depthsOf(items);
  const layers = [];
  const trails = new Map(); // for each item, its own slot and then its lane's, a layer apart

  function addSlot(item, depth, isLane) {
    const [width, height] = isLane ? [0, 0] : [item.width, item.height];
    const slot = { item, isLane, width, height, centre: 0, above: [], below: [] };
    (layers[depth] ??= []).push(slot);
    return slot;
  }
  function link(upper, lower) {
    upper.below.push(lower);
    lower.above.push(upper);
    return lower;
  }

  for (const item of items) {
    const depth = depths.get(item.id);
    const slot = addSlot(item, depth, false);
    trails.set(item.id, [slot]);
    for (const source of item.after) {
      const [trail, start] = [trails.get(source), depths.get(source)];
      while (start + trail.length < depth) {
        trail.push(link(trail.at(-1), addSlot(trail[0].item, start + trail.length, true)));
      }
      link(trail[depth - start - 1], slot);
    }
  }
  return layers;
}

/** Puts each slot as near to the mean of its neighbours on one side as the others allow. */
function pullTowards(layer, side) {
  for (const slot of layer) {
    const neighbours = slot[side];
    if (neighbours.length)
      slot.centre = neighbours.reduce((sum, { centre }) => sum + centre, 0) / neighbours.length;
  }
  layer.sort((a, b) => a.centre - b.centre);

  // Slots that would overlap join a cluster, which moves as one by the mean of what they want.
  const offsets = [];
  const clusters = [];
  layer.forEach((slot, i) => {
    offsets.push(i ? offsets[i - 1] + distanceBetween(layer[i - 1], slot) : 0);
    let cluster = { start: i, count: 1, shift: slot.centre - offsets[i] };
    while (clusters.at(-1)?.shift > cluster.shift) cluster = merged(clusters.pop(), cluster);
    clusters.push(cluster);
  });
  for (const { start, count, shift } of clusters) {
    for (let i = start; i < start + count; i++) layer[i].centre = offsets[i] + shift;
  }
}

function distanceBetween(a, b) {
  return (a.width + b.width) / 2 + (a.isLane && b.isLane ? LANE_GAP : BOX_GAP);
}

function merged(a, b) {
  const count = a.count + b.count;
  return { start: a.start, count, shift: (a.shift * a.count + b.shift * b.count) / count };
}

/** One path for each item, with all of its branches. */
function edgesOf(slots) {
  const paths = new Map();
  for (const slot of slots.filter(({ below }) => below.length)) {
    const { centre, top, bottom, height, item } = slot;
    const middle = bottom + LAYER_GAP / 2;
    const branches = slot.below.map((next) => {
      const x = next.isLane ? next.centre : entryPoint(next, centre);
      const arrowhead = next.isLane ? "" : "m-3,-5l3,5l3,-5";
      return `M${centre},${bottom}C${centre},${middle} ${x},${middle} ${x},${next.top}${arrowhead}`;
    });
    paths.set(
      item.id,
      `${paths.get(item.id) ?? ""}M${centre},${top + height}V${bottom}${branches.join("")}`,
    );
  }
  return [...paths].map(([from, path]) => ({ from, path }));
}

/** An edge enters a box on the side that it comes from. */
function entryPoint({ centre, width }, fromX) {
  const reach = width * 0.3;
  return Math.round(Math.min(Math.max(fromX, centre - reach), centre + reach));
}
