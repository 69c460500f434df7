// Node's tus server as it comes. Arguments: PORT FOLDER [memory].
// With `memory`, it keeps each upload's info in memory, so that the folder has only data files.

const { FileStore, MemoryConfigstore } = require("@tus/file-store");
const { Server } = require("@tus/server");

const [port, directory, option] = process.argv.slice(2);
const configstore = option === "memory" ? new MemoryConfigstore() : undefined;
const datastore = new FileStore({ directory, configstore });
new Server({ path: "/files", datastore }).listen({ host: "127.0.0.1", port });
