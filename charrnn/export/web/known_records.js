// Whether a record was in the training text. The page holds 32 bits of each one's hash, and no text.

const BLAKE_START = [
  0x6a09e667f3bcc908n, 0xbb67ae8584caa73bn, 0x3c6ef372fe94f82bn, 0xa54ff53a5f1d36f1n,
  0x510e527fade682d1n, 0x9b05688c2b3e6c1fn, 0x1f83d9abfb41bd6bn, 0x5be0cd19137e2179n,
];
// In hexadecimal digits: each round's order of the block's words, and which four words are mixed.
const BLAKE_ORDERS = [
  "0123456789abcdef", "ea489fd61c02b753", "b8c052fdae367194", "7931dcbe265a40f8", "905724afe1bc683d",
  "2c6a0b834d75fe19", "c51fed4a0763928b", "db7ec13950f4862a", "6fe9b308c2d714a5", "a2847615fb9e3cd0",
];
const BLAKE_MIXES = ["048c", "159d", "26ae", "37bf", "05af", "16bc", "278d", "349e"];

/** BLAKE2b (RFC 7693) with a digest of 8 bytes, as `record_hash` has it. Browsers offer none. */
function recordHash(text) {
  const bytes = new TextEncoder().encode(text);
  const hash = BigUint64Array.from(BLAKE_START);
  const digits = (word) => Array.from(word, (digit) => parseInt(digit, 16));
  const rotated = (word, by) => (word >> by) | (word << (64n - by));
  hash[0] ^= 0x01010008n;
  for (let start = 0; start === 0 || start < bytes.length; start += 128) {
    const block = new BigUint64Array(16);
    new Uint8Array(block.buffer).set(bytes.subarray(start, start + 128));
    const v = BigUint64Array.of(...hash, ...BLAKE_START); // which drops the bits above 64
    v[12] ^= BigInt(Math.min(start + 128, bytes.length));
    if (start + 128 >= bytes.length) v[14] = ~v[14];
    for (let round = 0; round < 12; round++) {
      const order = digits(BLAKE_ORDERS[round % 10]);
      for (const [a, b, c, d] of BLAKE_MIXES.map(digits)) {
        for (const [first, second] of [[32n, 24n], [16n, 63n]]) {
          v[a] += v[b] + block[order.shift()];
          v[d] = rotated(v[d] ^ v[a], first);
          v[c] += v[d];
          v[b] = rotated(v[b] ^ v[c], second);
        }
      }
    }
    hash.forEach((_, at) => (hash[at] ^= v[at] ^ v[at + 8]));
  }
  return hash[0];
}

function knownRecords(base64) {
  const hashes = new Set(new Uint32Array(decodeBase64(base64)));
  return (text) => hashes.has(Number(recordHash(text) >> 32n));
}
