// A locker for Node's tus server that several processes share, as they would share Redis.
// A lock is a folder. A request that waits for it leaves a file beside it, which asks the holder to stop.

const fs = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");

const POLL_MS = 50;

/**
 * @param {() => unknown} change
 * @returns {boolean} Whether the file system has accepted the change.
 */
function succeeds(change) {
  try {
    change();
    return true;
  } catch {
    return false;
  }
}

/** @param {string} id */
function newLock(id) {
  const folder = join(tmpdir(), `${id}.lock`);
  // Inside the folder, a late file could keep the holder from removing the lock.
  const stop = `${folder}.stop`;
  /** @type {NodeJS.Timeout | undefined} */
  let poll;
  return {
    /**
     * @param {AbortSignal} signal
     * @param {() => unknown} requestRelease
     */
    async lock(signal, requestRelease) {
      while (!succeeds(() => fs.mkdirSync(folder))) {
        succeeds(() => fs.writeFileSync(stop, ""));
        await sleep(POLL_MS, undefined, { signal });
      }
      // This request was meant for the previous holder. Whoever still waits will ask again.
      succeeds(() => fs.unlinkSync(stop));
      poll = setInterval(() => {
        if (succeeds(() => fs.unlinkSync(stop))) requestRelease();
      }, POLL_MS);
    },
    async unlock() {
      clearInterval(poll);
      fs.rmdirSync(folder);
    },
  };
}

exports.sharedLocker = { newLock };
