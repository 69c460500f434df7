// Runs many tus-js-clients that pause, resume, finish or leave. Arguments: ENDPOINT COUNT.
// Prints `NUMBER SIZE URL` for each client that reports success. Byte i of its file is
// (i + NUMBER) % 251.

const { setTimeout: sleep } = require("node:timers/promises");
const { Upload } = require("tus-js-client");

const [endpoint, count] = process.argv.slice(2);
const MIB = 1024 * 1024;

// Uploads until `limit` bytes are accepted. Resolves to the outcome and the upload's URL.
function send(file, uploadUrl, limit) {
  return new Promise((resolve) => {
    const end = (outcome) => resolve({ outcome, url: upload.url });
    const upload = new Upload(file, {
      endpoint,
      uploadUrl,
      chunkSize: Math.ceil(file.length / 4),
      onChunkComplete: (_, accepted) => {
        if (accepted >= limit && accepted < file.length) {
          upload.abort();
          end("paused");
        }
      },
      onSuccess: () => end("success"),
      onError: () => end("error"),
    });
    upload.start();
    // Node's server does not always answer a request whose part it could not store.
    sleep(25_000).then(() => upload.abort().then(() => end("error")));
  });
}

async function client(number) {
  const size = number % 7 === 0 ? 11 * MIB : 20_000 + number;
  const pattern = Array.from({ length: 251 }, (_, i) => (i + number) % 251);
  const file = Buffer.alloc(size, Buffer.from(pattern));
  await sleep((number * 137) % 10_000);
  let result = await send(file, undefined, number % 4 === 0 ? size : size / 2);
  const leaves = number % 4 === 1;
  if (result.outcome === "paused" && !leaves) {
    await sleep((number * 7919) % 30_000);
    result = await send(file, result.url, size);
  }
  if (result.outcome === "success") {
    console.log(number, size, result.url);
  }
}

const clients = Array.from({ length: Number(count) }, (_, n) => client(n));
Promise.all(clients).then(() => process.exit(0));
