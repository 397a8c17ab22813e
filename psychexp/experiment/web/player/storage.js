/** What a browser keeps of one participant. Unlike localStorage, IndexedDB survives a crash. */

import { createRandomId, Refusal } from "./api.js";

const STORE_NAME = "participants";
const MAX_ATTEMPTS = 2; // a browser can close the connection, and the second attempt opens another

/** @typedef {Record<string, any>} Values */

/** @returns {Promise<IDBDatabase>} */
function openDatabase() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("psychexp", 1);
    request.onupgradeneeded = () => request.result.createObjectStore(STORE_NAME);
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** Values that all tabs share. If the database fails during a session, they stay in memory. */
export class ParticipantStorage {
  #participant;
  /** @type {IDBDatabase | null} */
  #database = null;
  /** @type {Values} The latest values, which refill a database that was cleared. */
  #values = {};
  /** @type {Values} */
  #unsavedValues = {};

  /** @param {string} participant Distinguishes the studies and the people that share a browser. */
  constructor(participant) {
    this.#participant = participant;
  }

  /**
   * Return the participant's token once it is on the disk, or throw a `Refusal`.
   * @returns {Promise<string>}
   */
  async loadToken() {
    try {
      const values = await this.#commitChanges(({ token }) => ({ token: token ?? createRandomId(32) }));
      return values.token;
    } catch (error) {
      throw new Refusal("no_storage", String(error));
    }
  }

  readValues() {
    return this.updateValues(() => ({}));
  }

  /**
   * Change values atomically, whatever other tabs do, and return all once they are on the disk.
   * @param {(values: Values) => Values} getChanges
   * @returns {Promise<Values>}
   */
  async updateValues(getChanges) {
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      try {
        return await this.#commitChanges(getChanges);
      } catch {
        this.#database?.close();
        this.#database = null;
      }
    }
    Object.assign(this.#unsavedValues, getChanges(this.#values));
    this.#values = { ...this.#values, ...this.#unsavedValues };
    return this.#values;
  }

  /** @param {(values: Values) => Values} getChanges */
  async #commitChanges(getChanges) {
    this.#database ??= await openDatabase();
    const transaction = this.#database.transaction(STORE_NAME, "readwrite", { durability: "strict" });
    const store = transaction.objectStore(STORE_NAME);
    const request = store.get(this.#participant);
    this.#values = await new Promise((resolve, reject) => {
      request.onsuccess = () => {
        const values = { ...this.#values, ...request.result, ...this.#unsavedValues };
        Object.assign(values, getChanges(values));
        transaction.oncomplete = () => resolve(values);
        try {
          store.put(values, this.#participant);
        } catch (error) {
          reject(error);
        }
      };
      transaction.onabort = () => reject(transaction.error);
    });
    this.#unsavedValues = {};
    return this.#values;
  }
}
