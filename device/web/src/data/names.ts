/** Names as people type them: of columns and classes. */

const INTEGER = /^([+-]?\d{1,100})(\.0*)?$/;

/** The name without stray spaces, and with accents composed one way. */
export function tidy(name: string): string {
  return name
    .normalize("NFC")
    .replace(/[\ufeff\u200b]/g, "")
    .trim()
    .replace(/\s+/g, " ");
}

/** Equal for names that differ only in case and spaces. The way through capitals makes "ß" equal "ss". */
export function nameKey(name: string): string {
  return tidy(name).normalize("NFKC").toUpperCase().toLowerCase();
}

/** The label as it is shown: without stray spaces, and "3" for "3.0" or "03". */
export function className(name: string): string {
  return tidy(name).replace(INTEGER, (_, whole: string) => String(BigInt(whole)));
}

/** Equal for labels that name the same class. */
export function classKey(name: string): string {
  return className(nameKey(name));
}

/** A user's text, short enough for a message. */
export function quoted(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text);
}

export function listed(names: readonly string[], limit = 12): string {
  const shown = names.slice(0, limit).map(quoted).join(", ");
  return names.length > limit ? `${shown} and ${names.length - limit} more` : shown;
}
