// Multiplying a few vectors by the network's matrices, with WebAssembly's SIMD where that is allowed.
//
// A matrix is stored as panels of 8 columns. A tile of up to 4 rows by 8 columns stays in registers.

const [TILE_ROWS, TILE_COLUMNS] = [4, 8];

/** Returns the code of tile(x, w, end, out), for byte addresses of x [depth, rows], w [depth, 8] and out [rows, 8]. */
function assembleTile(rows) {
  const [x, w, end, out, value, firstSum] = [0, 1, 2, 3, 4, 5]; // These are the local variables.
  const get = (local) => [0x20, local];
  const set = (local) => [0x21, local];
  const simd = (opcode) => [0xfd, ...varint(opcode)];
  const access = (opcode, offset) => [...simd(opcode), 2, ...varint(offset)];
  const [load, loadSplat, store, add, multiply] = [0, 9, 11, 228, 230];
  const advance = (local, bytes) => [get(local), 0x41, bytes, 0x6a, set(local)]; // i32.const, i32.add
  const sums = Array.from({ length: 2 * rows }, (_, index) => firstSum + index);
  const weights = [0, 1].map((half) => firstSum + sums.length + half);
  const step = sums.map((sum, index) => [
    index % 2 ? [] : [get(x), access(loadSplat, 2 * index), set(value)],
    [get(sum), get(value), get(weights[index % 2]), simd(multiply), simd(add), set(sum)],
  ]);
  return [
    [1, sums.length + 3, 0x7b], // The locals after the arguments are vectors, and start at zero.
    [0x03, 0x40], // loop
    weights.map((local, half) => [get(w), access(load, 16 * half), set(local)]),
    [step, advance(x, 4 * rows), advance(w, 4 * TILE_COLUMNS)],
    [get(w), get(end), 0x49, 0x0d, 0, 0x0b], // while w < end
    sums.map((sum, index) => [get(out), get(sum), access(store, 16 * index)]),
    0x0b,
  ].flat(Infinity);
}

const varint = (number) => (number < 128 ? [number] : [(number & 127) | 128, ...varint(number >> 7)]);

/** Returns memory for `floats` numbers, and a tile function for each number of rows. */
function compiledTiles(floats) {
  const sized = (bytes) => [...varint(bytes.length), ...bytes];
  const section = (id, items) => [id, ...sized([items.length, ...items.flat()])];
  const name = (text) => sized([...text].map((char) => char.charCodeAt(0)));
  const heights = Array.from({ length: TILE_ROWS }, (_, index) => index + 1);
  const bytes = [
    [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
    section(1, [[0x60, 4, 0x7f, 0x7f, 0x7f, 0x7f, 0]]), // All functions take four integers.
    section(3, heights.map(() => 0)),
    section(5, [[0, ...varint(Math.ceil(floats / 16384))]]), // the memory's size in pages
    section(7, [[...name("memory"), 2, 0], ...heights.map((rows) => [...name(`${rows}`), 0, rows - 1])]),
    section(10, heights.map((rows) => sized(assembleTile(rows)))),
  ];
  const { exports } = new WebAssembly.Instance(new WebAssembly.Module(Uint8Array.from(bytes.flat())));
  return { memory: new Float32Array(exports.memory.buffer), tiles: exports };
}

/** The same in plain JavaScript, for an old browser or a site that forbids WebAssembly. */
function plainTiles(floats) {
  const [memory, tiles] = [new Float32Array(floats), {}];
  for (let rows = 1; rows <= TILE_ROWS; rows++) {
    tiles[rows] = (x, w, end, out) => {
      for (let index = 0; index < rows * TILE_COLUMNS; index++) {
        let [sum, input] = [0, (x >> 2) + (index >> 3)];
        for (let k = (w >> 2) + (index & 7); k < end >> 2; k += TILE_COLUMNS, input += rows) sum += memory[input] * memory[k];
        memory[(out >> 2) + index] = sum;
      }
    };
  }
  return { memory, tiles };
}

class Matrices {
  /** `matrices` maps names to flattened matrices [depth, any]. */
  constructor(matrices, depth) {
    Object.assign(this, { depth, panelSize: depth * TILE_COLUMNS, places: {} });
    let size = TILE_ROWS * (TILE_COLUMNS + depth); // The memory starts with `out` and `x`.
    for (const [name, matrix] of Object.entries(matrices)) {
      this.places[name] = { start: size, columns: matrix.length / depth };
      size += Math.ceil(matrix.length / this.panelSize) * this.panelSize;
    }
    try {
      Object.assign(this, compiledTiles(size));
    } catch {
      Object.assign(this, plainTiles(size));
    }
    for (const [name, { start, columns }] of Object.entries(this.places)) {
      const [matrix, memory] = [matrices[name], this.memory];
      for (let k = 0; k < depth; k++) {
        for (let column = 0; column < columns; column++) {
          memory[start + ((column >> 3) * depth + k) * TILE_COLUMNS + (column & 7)] = matrix[k * columns + column];
        }
      }
    }
  }

  /** Multiplies each vector [depth] by the named matrix, and adds a bias if there is one. */
  linear(vectors, name, bias) {
    const { memory, depth, panelSize } = this;
    const [{ start, columns }, x] = [this.places[name], TILE_ROWS * TILE_COLUMNS];
    const results = vectors.map(() => (bias ? new Float64Array(bias) : new Float64Array(columns)));
    for (let top = 0; top < vectors.length; top += TILE_ROWS) {
      const rows = Math.min(vectors.length - top, TILE_ROWS);
      for (let row = 0; row < rows; row++) {
        for (let k = 0, vector = vectors[top + row]; k < depth; k++) memory[x + k * rows + row] = vector[k];
      }
      for (let left = 0, panel = start, tile = this.tiles[rows]; left < columns; left += TILE_COLUMNS, panel += panelSize) {
        tile(4 * x, 4 * panel, 4 * (panel + panelSize), 0);
        const width = Math.min(columns - left, TILE_COLUMNS);
        for (let row = 0; row < rows; row++) {
          for (let i = 0, result = results[top + row]; i < width; i++) result[left + i] += memory[row * TILE_COLUMNS + i];
        }
      }
    }
    return results;
  }
}
