// Uploads a file with tus-js-client and its default retries. Arguments: ENDPOINT FILE [URL].
// With a URL, it resumes that upload.
// Prints the upload's URL once the server has created it, and exits with 1 if the client gives up.

const { readFileSync } = require("node:fs");
const { Upload } = require("tus-js-client");

const [endpoint, file, uploadUrl] = process.argv.slice(2);
const upload = new Upload(readFileSync(file), {
  endpoint,
  uploadUrl,
  metadata: { filename: "report.pdf", filetype: "application/pdf" },
  onUploadUrlAvailable: () => console.log(upload.url),
  onSuccess: () => process.exit(0),
  onError: (error) => {
    console.error(error.message);
    process.exit(1);
  },
});
upload.start();
