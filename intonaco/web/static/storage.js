// Values that survive a reload. A browser may deny storage to an embedded page; the editor then works without it.

export function readStored(key, fallback, area = "localStorage") {
  try {
    return JSON.parse(window[area].getItem(`intonaco.${key}`)) ?? fallback;
  } catch {
    return fallback;
  }
}

/** A `value` of null removes the key. */
export function writeStored(key, value, area = "localStorage") {
  try {
    if (value === null) window[area].removeItem(`intonaco.${key}`);
    else window[area].setItem(`intonaco.${key}`, JSON.stringify(value));
  } catch (error) {
    console.warn(`Cannot store ${key}.`, error);
  }
}
