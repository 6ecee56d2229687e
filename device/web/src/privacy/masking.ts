/**
 * A device's side of secure aggregation (Bonawitz et al., 2017; Bell et al., 2020), free of I/O: its secrets and a step
 * go in, an answer and its secrets come out. Each secret is used for one sum, and each step is answered in one way only.
 *
 * The ciphers are noble's, because a page on plain HTTP has no crypto.subtle.
 */

import { gcm } from "@noble/ciphers/aes.js";
import { x25519 } from "@noble/curves/ed25519.js";
import { hkdf } from "@noble/hashes/hkdf.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, concatBytes } from "@noble/hashes/utils.js";
import { ProtocolError } from "../errors.ts";
import { u32 } from "../protocol/wire.ts";
import { integers, type Vector } from "./contribution.ts";
import { applyMask, packed, rounded } from "./ring.ts";
import { newSecret, SIZE, split } from "./shamir.ts";
import { contextOf, holdersOf, KEY, thresholdOf, type Share, type Unmask, type Upload } from "./steps.ts";

/** What a device holds from one step to the next. Each field goes once it has served. */
export interface Secrets {
  own?: { vectors: Vector[]; maskKey: Uint8Array; seed: Uint8Array };
  channelKey?: Uint8Array;
  roster?: Share;
  channels?: Uint8Array[]; // a key for each holder
  held?: Map<number, Uint8Array>; // by holder, a share of its seed and one of its mask key
  revealed?: string; // the one set of survivors that it answers for
}

export type Answer = [Uint8Array, Secrets];

const LOST = "it no longer holds its secrets for this sum";

/** It answers with two fresh public keys. */
export function start(vectors: Vector[]): Answer {
  const [channelKey, maskKey, seed] = [newSecret(), newSecret(), newSecret()];
  return [publicKeys(channelKey, maskKey), { own: { vectors, maskKey, seed }, channelKey }];
}

export function share({ own, channelKey }: Secrets, roster: Share): Answer {
  const { group, position, keys } = roster;
  const rank = holdersOf(group, position).indexOf(position);
  if (!own || !channelKey || bytesToHex(keys[rank]) !== bytesToHex(publicKeys(channelKey, own.maskKey))) {
    throw new ProtocolError(LOST);
  }
  const halves = keys.flatMap((two) => [two.subarray(0, KEY), two.subarray(KEY)]);
  if (new Set(halves.map(bytesToHex)).size < halves.length) {
    throw new ProtocolError("two devices of the sum have the same key");
  }
  const [seeds, masks] = [own.seed, own.maskKey].map((secret) => split(secret, keys.length, thresholdOf(group)));
  const pairs = seeds.map((seed, at) => concatBytes(seed, masks[at]));
  const channels = keys.map((two) => agree(channelKey, two.subarray(0, KEY), contextOf(group, "shares")));
  const sealed = pairs.flatMap((pair, at) => (at === rank ? [] : [cipher(channels[at], position).encrypt(pair)]));
  return [concatBytes(...sealed), { own, roster, channels, held: new Map([[position, pairs[rank]]]) }];
}

export function upload(secrets: Secrets, step: Upload, seed: number): Answer {
  const [{ own, channels }, roster] = [secrets, rosterOf(secrets, step.session)];
  const { group, position, keys } = roster;
  if (!own) throw new ProtocolError("it has sent its update for this sum already");
  const heard = [...holdersOf(group, position).entries()].filter(([, one]) => one !== position && step.sealed.has(one));
  if (heard.length + 1 < thresholdOf(group)) {
    throw new ProtocolError("too few of its neighbours are left to hide its update");
  }
  const held = new Map(secrets.held);
  for (const [rank, holder] of heard) held.set(holder, unsealed(channels![rank], holder, step.sealed.get(holder)!));

  // Every device ends its upload with a zero, so any mask that is left over shows.
  const vectors = [...integers(own.vectors, step, seed), rounded([0], 1, 8, seed)];
  applyMask(vectors, own.seed, 1);
  for (const [rank, holder] of heard) {
    const key = agree(own.maskKey, keys[rank].subarray(KEY), contextOf(group, "masks"));
    applyMask(vectors, key, position < holder ? 1 : -1);
  }
  return [packed(vectors), { roster, held }];
}

/** Never both shares of one device: its seed's if it is in the sum, and its mask key's if it is not. */
export function unmask(secrets: Secrets, { session, survivors }: Unmask): Answer {
  const [{ group, position }, held, left] = [rosterOf(secrets, session), secrets.held!, new Set(survivors)];
  if (secrets.own || !left.has(position)) throw new ProtocolError("its own update is not in this sum");
  const revealed = String(survivors);
  if ((secrets.revealed ?? revealed) !== revealed) {
    throw new ProtocolError("it has helped to open this sum for another set of devices");
  }
  const holders = holdersOf(group, position);
  const near = holders.filter((holder) => left.has(holder));
  if (survivors.at(-1)! >= group.size || !near.every((holder) => held.has(holder))) {
    throw new ProtocolError("the sum names a device that took no part");
  }
  if (left.size < group.least || near.length < thresholdOf(group)) {
    throw new ProtocolError("too few devices are left to hide its update");
  }
  const shares = holders
    .filter((holder) => held.has(holder))
    .map((holder) => (left.has(holder) ? held.get(holder)!.subarray(0, SIZE) : held.get(holder)!.subarray(SIZE)));
  return [concatBytes(...shares), { ...secrets, revealed }];
}

function rosterOf({ roster }: Secrets, session: string): Share {
  if (roster?.group.session !== session) throw new ProtocolError(LOST);
  return roster;
}

function publicKeys(...secrets: Uint8Array[]): Uint8Array {
  return concatBytes(...secrets.map((secret) => x25519.getPublicKey(secret)));
}

function agree(secret: Uint8Array, other: Uint8Array, context: Uint8Array): Uint8Array {
  try {
    return hkdf(sha256, x25519.getSharedSecret(secret, other), undefined, context, KEY);
  } catch {
    throw new ProtocolError("a public key cannot be used");
  }
}

/** A key carries one message each way, so the sender's number serves as the nonce. */
function cipher(key: Uint8Array, sender: number): ReturnType<typeof gcm> {
  return gcm(key, concatBytes(u32.write(sender), new Uint8Array(8)));
}

function unsealed(key: Uint8Array, sender: number, sealed: Uint8Array): Uint8Array {
  try {
    return cipher(key, sender).decrypt(sealed);
  } catch {
    throw new ProtocolError("another device's shares were altered, or made for other terms");
  }
}
