// Node's tus server as it comes. Arguments: PORT PLACE [OPTION].
// PLACE is a folder, or the URL of a bucket. The options are:
//   memory    Keep each upload's info in memory, so that the folder has only data files.
//   nested    Give each upload an id with slashes.
//   uncached  Read each upload's info from the bucket for every request.
//   locked    Share the locks with other processes, through files in the temporary folder.
//   azure     PLACE is the URL of an Azure container.

const { randomUUID } = require("node:crypto");
const { FileStore, MemoryConfigstore } = require("@tus/file-store");
const { S3Store } = require("@tus/s3-store");
const { Server } = require("@tus/server");
const { sharedLocker } = require("./locker.js");

const [port, place, option] = process.argv.slice(2);

function bucketStore(url) {
  const nothing = async () => undefined;
  return new S3Store({
    partSize: 5 * 1024 * 1024,
    cache:
      option === "uncached"
        ? { get: nothing, set: nothing, delete: nothing }
        : undefined,
    s3ClientConfig: {
      bucket: url.pathname.slice(1),
      endpoint: url.origin,
      forcePathStyle: true,
      requestChecksumCalculation: "WHEN_REQUIRED",
      credentials: {
        accessKeyId: process.env.AWS_ACCESS_KEY_ID,
        secretAccessKey: process.env.AWS_SECRET_ACCESS_KEY,
      },
    },
  });
}

function containerStore(url) {
  // Only this option loads Azure's SDK, because that takes long.
  const blob = require("@azure/storage-blob");
  const { AzureStore } = require("@tus/azure-store");
  const { AZURE_STORAGE_ACCOUNT, AZURE_STORAGE_KEY } = process.env;
  const key = new blob.StorageSharedKeyCredential(
    AZURE_STORAGE_ACCOUNT,
    AZURE_STORAGE_KEY,
  );
  return new AzureStore({ client: new blob.ContainerClient(url.href, key) });
}

function folderStore(directory) {
  const configstore = option === "memory" ? new MemoryConfigstore() : undefined;
  return new FileStore({ directory, configstore });
}

const nested = {
  namingFunction: () => `team/7/${randomUUID()}`,
  getFileIdFromRequest: (request) => request.url.split("/files/")[1],
};
const cloudStore = option === "azure" ? containerStore : bucketStore;
const datastore = place.startsWith("http:")
  ? cloudStore(new URL(place))
  : folderStore(place);
new Server({
  path: "/files",
  datastore,
  ...(option === "nested" ? nested : {}),
  ...(option === "locked" ? { locker: sharedLocker } : {}),
}).listen({ host: "127.0.0.1", port });
