// The few web APIs that a script has. The host does the parsing and the encoding.

/**
 * @typedef {{url(text: string, base: string | undefined, part: string, value: string): Record<string, string> | undefined,
 *   parseQuery(text: string): string[][], writeQuery(pairs: string[][]): string,
 *   encode(text: string): number[], decode(bytes: number[]): string,
 *   toBase64(bytes: number[]): string, fromBase64(text: string): number[] | undefined}} WebHost
 */

(/** @param {WebHost} host */ (host) => {
  "use strict";
  /** @param {unknown} value */
  const text = (value) => String(value).toWellFormed();
  /** @type {WeakMap<URLSearchParams, {read(): string, write(query: string): void}>} */
  const owners = new WeakMap();

  class URLSearchParams {
    /** @type {string[][]} */
    #own;
    /** @param {string | Iterable<string[]> | Record<string, string>} from */
    constructor(from = "") {
      const pairs = typeof from === "string" ? host.parseQuery(text(from)) : Symbol.iterator in from ? [...from] : Object.entries(from);
      this.#own = pairs.map((pair) => pair.map(text));
    }
    get #pairs() {
      const owner = owners.get(this);
      return owner ? host.parseQuery(owner.read()) : this.#own;
    }
    set #pairs(pairs) {
      this.#own = pairs;
      owners.get(this)?.write(host.writeQuery(pairs));
    }
    get size() {
      return this.#pairs.length;
    }
    /** @param {string} name @param {unknown} value */
    append(name, value) {
      this.#pairs = [...this.#pairs, [text(name), text(value)]];
    }
    /** @param {string} name @param {unknown} value */
    set(name, value) {
      const first = this.#pairs.findIndex(([key]) => key === name);
      if (first < 0) this.append(name, value);
      else this.#pairs = this.#pairs.with(first, [name, text(value)]).filter(([key], at) => key !== name || at === first);
    }
    /** @param {string} name @param {string} [value] */
    delete(name, value) {
      this.#pairs = this.#pairs.filter(([key, other]) => key !== name || (value ?? other) !== other);
    }
    /** @param {string} name */
    getAll(name) {
      return this.#pairs.filter(([key]) => key === name).map(([, value]) => value);
    }
    /** @param {string} name */
    get(name) {
      return this.getAll(name)[0] ?? null;
    }
    /** @param {string} name @param {string} [value] */
    has(name, value) {
      return this.getAll(name).some((other) => (value ?? other) === other);
    }
    sort() {
      this.#pairs = this.#pairs.toSorted(([a], [b]) => Number(a > b) - Number(a < b));
    }
    /** @param {(value: string, name: string) => void} each */
    forEach(each) {
      this.#pairs.forEach(([name, value]) => each(value, name));
    }
    keys() {
      return this.#pairs.map(([name]) => name).values();
    }
    values() {
      return this.#pairs.map(([, value]) => value).values();
    }
    entries() {
      return this.#pairs.values();
    }
    [Symbol.iterator]() {
      return this.entries();
    }
    toString() {
      return host.writeQuery(this.#pairs);
    }
  }

  class URL {
    /** @type {Record<string, string>} */
    #parts = {};
    /** @param {unknown} address @param {unknown} [base] */
    constructor(address, base) {
      this.#change(text(address), base === undefined ? base : text(base), "", "");
    }
    /** @param {Parameters<WebHost["url"]>} request */
    #change(...request) {
      const parts = host.url(...request);
      if (!parts) throw new TypeError(`Invalid URL: ${request[0]}`);
      this.#parts = parts;
    }
    get searchParams() {
      const query = new URLSearchParams();
      owners.set(query, { read: () => this.#parts.search, write: (value) => this.#change(String(this), undefined, "search", value) });
      return query;
    }
    toString() {
      return this.#parts.href;
    }
    toJSON() {
      return String(this);
    }
    /** @param {unknown} address @param {unknown} [base] */
    static canParse(address, base) {
      return Boolean(host.url(text(address), base === undefined ? base : text(base), "", ""));
    }
    static {
      for (const part of "href origin protocol username password host hostname port pathname search hash".split(" ")) {
        Object.defineProperty(this.prototype, part, {
          /** @this {URL} */
          get() {
            return this.#parts[part];
          },
          /** @this {URL} @param {unknown} value */
          set(value) {
            this.#change(part === "href" ? text(value) : String(this), undefined, part, text(value));
          },
        });
      }
    }
  }

  class TextEncoder {
    encode(value = "") {
      return Uint8Array.from(host.encode(text(value)));
    }
  }

  class TextDecoder {
    constructor(label = "utf-8") {
      if (!/^utf-?8$/i.test(label)) throw new RangeError("only UTF-8 can be decoded");
    }
    /** @param {ArrayBuffer | ArrayBufferView} bytes */
    decode(bytes = new ArrayBuffer(0)) {
      const view = ArrayBuffer.isView(bytes) ? new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength) : new Uint8Array(bytes);
      return host.decode(Array.from(view)).replace(/^\ufeff/, "");
    }
  }

  /** @param {string} value */
  const btoa = (value) => {
    const bytes = Array.from(String(value), (letter) => letter.charCodeAt(0));
    if (bytes.some((byte) => byte > 255)) throw new TypeError("btoa takes only Latin-1; encode the text first");
    return host.toBase64(bytes);
  };

  /** @param {string} value */
  const atob = (value) => {
    const bytes = host.fromBase64(text(value).replace(/[\s=]/g, ""));
    if (!bytes) throw new TypeError("atob needs base64");
    return bytes.map((byte) => String.fromCharCode(byte)).join("");
  };

  /** @param {any} value @param {Map<unknown, unknown>} copies @returns {any} */
  const clone = (value, copies) => {
    if (typeof value === "function" || typeof value === "symbol") throw new TypeError(`a ${typeof value} cannot be cloned`);
    if (typeof value !== "object" || value === null || copies.has(value)) return copies.get(value) ?? value;
    if (value instanceof ArrayBuffer) return value.slice(0);
    if (value instanceof Error) return Object.assign(new Error(value.message), { name: value.name });
    const kind = /** @type {any} */ (value).constructor;
    if (value instanceof Date || value instanceof RegExp || ArrayBuffer.isView(value)) return new kind(value);
    const copy = value instanceof Map ? new Map() : value instanceof Set ? new Set() : Array.isArray(value) ? [] : {};
    copies.set(value, copy);
    if (copy instanceof Map) for (const [key, item] of value) copy.set(clone(key, copies), clone(item, copies));
    else if (copy instanceof Set) for (const item of value) copy.add(clone(item, copies));
    else for (const key of Object.keys(value)) Reflect.set(copy, key, clone(value[key], copies));
    return copy;
  };
  const structuredClone = (/** @type {unknown} */ value) => clone(value, new Map());

  Object.assign(globalThis, { URL, URLSearchParams, TextEncoder, TextDecoder, atob, btoa, structuredClone });
});
