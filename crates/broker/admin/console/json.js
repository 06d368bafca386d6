// JSON that keeps whole numbers of any size, where a browser would round those beyond 2^53.

class LargeInteger {
  #digits;

  constructor(digits) {
    this.#digits = digits;
  }

  valueOf() {
    return Number(this.#digits);
  }

  toJSON() {
    return JSON.rawJSON(this.#digits);
  }
}

/** `JSON.stringify` gives the same digits back */
export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source)
      ? new LargeInteger(source)
      : value,
  );

/** For text that a person has typed or saved. `what` names it in the error */
export function parseObject(text, what) {
  let value;
  try {
    value = parse(text);
  } catch (error) {
    throw new Error(`${what} is not JSON: ${error.message}`);
  }
  if (value === null || Object.getPrototypeOf(value) !== Object.prototype)
    throw new Error(`${what} must be a JSON object, in { and }.`);
  return value;
}
