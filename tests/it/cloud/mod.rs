//! The stores, endpoints and credentials that people have.

mod advice;
mod aws_credentials;
mod azure_account;
mod azure_identity;
mod conditions;
mod delete_guards;
mod endpoints;
mod errors;
mod tls;

use tempfile::TempDir;

use crate::support::proxy::{Fault, Request};
use crate::support::{Tuslock, setting, tuslock};

/// A user's home, with nothing of this machine's in it.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Returns the file's path.
    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        // By a rename, since a command may be reading it.
        let draft = path.with_extension("draft");
        std::fs::write(&draft, content).unwrap();
        std::fs::rename(draft, &path).unwrap();
        path.display().to_string()
    }

    /// The binary with no credentials but those that the test gives it. A request for any other
    /// host than 127.0.0.1 goes to a closed port there.
    fn tuslock(&self, args: &str) -> Tuslock {
        let mut command = tuslock(args);
        command.0.env_clear();
        command
            .env("HOME", self.0.path())
            .env("PATH", setting("PATH"))
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_REGION", "us-east-1")
            .env("ALL_PROXY", "http://127.0.0.1:9")
            .env("NO_PROXY", "127.0.0.1")
    }

    /// [`Home::tuslock`] with dummy keys, which the test servers take if they run.
    fn with_keys(&self, args: &str) -> Tuslock {
        let known = |name, dummy: &str| std::env::var(name).unwrap_or(dummy.into());
        self.tuslock(args)
            .env("AWS_ACCESS_KEY_ID", known("AWS_ACCESS_KEY_ID", "DUMMY"))
            .env("AWS_SECRET_ACCESS_KEY", known("AWS_SECRET_ACCESS_KEY", "dummy-secret"))
    }
}

/// How a bucket with nothing in it answers a read.
fn empty_bucket(request: &Request) -> Fault {
    if !request.is_listing() {
        return Fault::Error(404, "NoSuchKey");
    }
    Fault::Body("<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>".into())
}

fn s3_error(status: u16, code: &str, message: &str) -> Fault {
    let body = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    Fault::Reply(status, vec![("x-amz-bucket-region", "eu-west-1")], body)
}
