/** Text from a file, a user or a coordinator only ever reaches `textContent`. */

const MOST_NOTES = 20;

export function element<T extends HTMLElement = HTMLElement>(id: string): T {
  return document.getElementById(id) as T;
}

export function create<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]>,
): HTMLElementTagNameMap[Tag] {
  return Object.assign(document.createElement(tag), properties);
}

/** A screen reader speaks a live region each time it is written, so write only what has changed. */
export function write(id: string, text: string): void {
  if (element(id).textContent !== text) element(id).textContent = text;
}

export function note(message: string): void {
  const notes = element("notes");
  if ([...notes.children].some((one) => one.textContent === message)) return;
  notes.append(create("li", { textContent: message }));
  if (notes.children.length > MOST_NOTES) notes.firstElementChild?.remove();
}

/** Make the link download that, or hide it. */
export function offer(id: string, file?: Blob): void {
  const link = element<HTMLAnchorElement>(id);
  URL.revokeObjectURL(link.href);
  link.href = file ? URL.createObjectURL(file) : "";
  link.hidden = !file;
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
