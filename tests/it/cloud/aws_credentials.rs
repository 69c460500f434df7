//! Each source of AWS credentials, from files and mocks on loopback.

use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{Home, empty_bucket, s3_error};
use crate::support::proxy::{Fault, Proxy, Request};
use crate::support::{Backend, Site, Tuslock, eventually, now, secs, setting};

on_backends!([garage]: a_hold_outlasts_its_credentials);

/// The names under which the AWS CLI caches the sessions of [`PROFILES`]: the SHA-1 of "corp", and
/// the SHA-256 of "me".
const SSO_CACHE: &str = ".aws/sso/cache/ee0bfd2552fbd840c02cc48b6e823320543c450f.json";
const LOGIN_CACHE: &str =
    ".aws/login/cache/2744ccd10c7533bd736ad890f9dd5cab2adb27b07d500b9493f29cdc420cb2e0.json";
const PROFILES: &str = r#"
[profile keys]
aws_access_key_id = KEYS
aws_secret_access_key = dummy
[profile half]
aws_secret_access_key = dummy
[profile bare]
region = eu-west-1
[profile role]
role_arn = arn:aws:iam::111122223333:role/ops
source_profile = keys
[profile process]
credential_process = sh "$HOME/process"
[profile sso]
sso_session = corp
sso_account_id = 111122223333
sso_role_name = ops
[sso-session corp]
sso_start_url = http://127.0.0.1:9/start
sso_region = us-east-1
[profile login]
login_session = me
"#;

fn time_after(life: Duration) -> String {
    humantime::format_rfc3339_seconds(SystemTime::now() + life).to_string()
}

/// As a container's agent and a credential process give them.
fn credentials(key_id: &str, secret: &str, token: &str, life: Duration) -> String {
    json!({
        "Version": 1,
        "AccessKeyId": key_id,
        "SecretAccessKey": secret,
        "SessionToken": token,
        "Token": token,
        "Expiration": time_after(life),
    })
    .to_string()
}

/// STS, SSO and a container's agent. The key's id says which was asked.
fn issue(request: &Request) -> Fault {
    let form = String::from_utf8_lossy(&request.body);
    let action = form.split('&').find_map(|pair| pair.strip_prefix("Action="));
    let expiry = time_after(secs(3600));
    Fault::Body(match action {
        Some(action) => format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>{action}</AccessKeyId>\
             <SecretAccessKey>dummy</SecretAccessKey><SessionToken>t</SessionToken>\
             <Expiration>{expiry}</Expiration></Credentials></{action}Result></{action}Response>"
        ),
        None if request.target.starts_with("/federation") => json!({ "roleCredentials": {
            "accessKeyId": "SSO",
            "secretAccessKey": "dummy",
            "sessionToken": "t",
            "expiration": now() + secs(3600),
        }})
        .to_string(),
        None => credentials("CONTAINER", "dummy", "t", secs(3600)),
    })
}

fn with_other_keys(command: Tuslock) -> Tuslock {
    command.env("AWS_ACCESS_KEY_ID", "ENVIRONMENT").env("AWS_SECRET_ACCESS_KEY", "dummy")
}

struct Scene {
    home: Home,
    bucket: Proxy,
    issuer: Proxy,
}

impl Scene {
    async fn new(issuer: fn(&Request) -> Fault) -> Self {
        let home = Home::new();
        home.write(".aws/config", PROFILES);
        Self { home, bucket: Proxy::mock(empty_bucket).await, issuer: Proxy::mock(issuer).await }
    }

    fn tuslock(&self, args: &str) -> Tuslock {
        let store = format!("-s s3://tus --endpoint {}", self.bucket.endpoint);
        let command = self.home.tuslock(&format!("{store} {args}"));
        ["STS", "SSO", "SSO_OIDC", "SIGNIN"].iter().fold(command, |command, service| {
            command.env(
                &format!("AWS_ENDPOINT_URL_{service}"),
                self.issuer.endpoint.trim_end_matches('/'),
            )
        })
    }

    /// The binary on a store that names `profile`, with other keys in the environment.
    fn on_a_store_with(&self, profile: &str, args: &str) -> Tuslock {
        let endpoint = &self.bucket.endpoint;
        let store = format!(
            "[stores.prod]\naddress = 's3://tus'\nprofile = '{profile}'\nendpoint = '{endpoint}'"
        );
        let config = self.home.write("config.toml", store);
        with_other_keys(self.home.tuslock(&format!("--config {config} -s prod {args}")))
    }

    fn as_a_pod(&self, args: &str) -> Tuslock {
        self.tuslock(args)
            .env("AWS_WEB_IDENTITY_TOKEN_FILE", self.home.write("token", "assertion"))
            .env("AWS_ROLE_ARN", "arn:aws:iam::111122223333:role/ops")
    }

    fn last_key_id(&self) -> String {
        let request = self.bucket.requests().pop().unwrap_or_else(|| panic!("nothing was asked"));
        let credential = request.header("authorization").split_once("Credential=").unwrap().1;
        credential.split('/').next().unwrap().into()
    }

    fn sign_in(&self, expiry: &str) {
        self.home.write(SSO_CACHE, json!({ "accessToken": "t", "expiresAt": expiry }).to_string());
        let login = json!({
            "accessToken": {
                "accessKeyId": "LOGIN",
                "secretAccessKey": "dummy",
                "sessionToken": "t",
                "accountId": "111122223333",
                "expiresAt": expiry,
            },
            "tokenType": "aws_sigv4",
            "refreshToken": "t",
            "idToken": "t",
            "clientId": "arn:aws:signin:::devtools/same-device",
            "dpopKey": "none",
        });
        self.home.write(LOGIN_CACHE, login.to_string());
    }
}

#[tokio::test]
async fn each_source_signs_requests_and_is_named() {
    let scene = Scene::new(issue).await;
    scene.sign_in(&time_after(secs(3600)));
    scene
        .home
        .write("process", format!("echo '{}'", credentials("PROCESS", "dummy", "t", secs(3600))));
    let as_profile = |name| scene.tuslock(&format!("ls -v --profile {name}"));
    let in_a_container =
        scene.tuslock("ls -v").env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &scene.issuer.endpoint);
    for (ls, key_id, source) in [
        (as_profile("keys"), "KEYS", "the keys of the profile keys"),
        (as_profile("role"), "AssumeRole", "the role of the profile role"),
        (as_profile("process"), "PROCESS", "the credential_process of the profile process"),
        (as_profile("sso"), "SSO", "the SSO session of the profile sso"),
        (as_profile("login"), "LOGIN", "the login session of the profile login"),
        (scene.as_a_pod("ls -v"), "AssumeRoleWithWebIdentity", "the web identity"),
        (in_a_container, "CONTAINER", "the container's role"),
    ] {
        ls.run().await.exits(0).on_stderr(source);
        assert_eq!(scene.last_key_id(), key_id);
    }
}

#[tokio::test]
async fn a_profile_of_the_store_or_the_flag_beats_keys_in_the_environment() {
    let scene = Scene::new(issue).await;
    let keys = "[other]\naws_access_key_id = OTHER\naws_secret_access_key = dummy";
    scene.home.write(".aws/credentials", keys);
    let on_the_store = |args| scene.on_a_store_with("keys", args);
    for (ls, key_id) in [
        (on_the_store("ls"), "KEYS"),
        (on_the_store("ls --profile other").env("AWS_PROFILE", "bare"), "OTHER"),
        (on_the_store("ls --profile ''"), "KEYS"),
        (on_the_store("ls").env("AWS_PROFILE", "keys"), "KEYS"),
    ] {
        ls.run().await.exits(0);
        assert_eq!(scene.last_key_id(), key_id);
    }
}

#[tokio::test]
async fn a_store_whose_profile_cannot_be_used_gets_no_request() {
    let scene = Scene::new(issue).await;
    let sweep = |profile| scene.on_a_store_with(profile, "sweep");
    for (sweep, cause) in [
        // As under cron, with another home folder.
        (sweep("keys").env("AWS_CONFIG_FILE", "/dev/null"), "no AWS profile called keys"),
        (sweep("keys").env("AWS_PROFILE", "role"), "profile keys, but AWS_PROFILE names role"),
    ] {
        sweep.run().await.fails(2, cause);
    }
    sweep("bare").run().await.fails(2, "the AWS profile bare has no credentials");
    sweep("kyes").run().await.fails(2, "no AWS profile called kyes").on_stderr("keys, login");
    assert_eq!(scene.bucket.count(|_| true), 0);
}

#[tokio::test]
async fn keys_in_the_environment_beat_a_profile_that_only_the_environment_names() {
    let scene = Scene::new(issue).await;
    let run =
        |args, profile| with_other_keys(scene.tuslock(args)).env("AWS_PROFILE", profile).run();
    run("ls", "missing").await.exits(0);
    let finding = "the keys in the environment, and not the profile keys";
    run("ls -v", "keys").await.exits(0).on_stderr(finding);
    assert_eq!(scene.last_key_id(), "ENVIRONMENT");
    let checks = run("doctor --json", "keys").await.records("check");
    let check = checks.iter().find(|check| check["name"] == "credentials").unwrap();
    assert!(check["status"] == "warn" && check["finding"].to_string().contains(finding), "{check}");
}

#[tokio::test]
async fn a_source_that_fails_gives_its_cause_and_what_mends_it() {
    let scene = Scene::new(|_| {
        let error =
            "<Error><Code>AccessDenied</Code><Message>Not authorized to assume</Message></Error>";
        Fault::Reply(403, Vec::new(), format!("<ErrorResponse>{error}</ErrorResponse>"))
    })
    .await;
    scene.sign_in("2020-01-01T00:00:00Z");
    scene.home.write("process", "echo 'the vault is sealed; password: hunter2' >&2; exit 3");
    let as_profile = |name| scene.tuslock(&format!("ls -v --profile {name}"));
    for (ls, cause, remedy) in [
        (as_profile("process"), "the vault is sealed", "fix that process"),
        (as_profile("sso"), "expired", "aws sso login --profile sso"),
        (as_profile("login"), "the login session", "aws login --profile login"),
        (as_profile("role"), "AccessDenied: Not authorized to assume", "trust policy"),
        (scene.as_a_pod("ls"), "AccessDenied: Not authorized to assume", "AWS_ROLE_ARN"),
        (scene.tuslock("ls"), "no AWS credentials", "AWS_ACCESS_KEY_ID"),
    ] {
        assert!(!ls.run().await.fails(1, cause).on_stderr(remedy).stderr.contains("hunter2"));
    }
    assert_eq!(scene.bucket.count(|_| true), 0);
}

#[tokio::test]
async fn a_named_profile_never_becomes_the_containers_role() {
    let scene = Scene::new(issue).await;
    let in_a_container = |args| {
        scene.tuslock(args).env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &scene.issuer.endpoint)
    };
    in_a_container("ls --profile half").run().await.fails(1, "the profile half");
    in_a_container("ls --profile bare").run().await.fails(2, "profile bare has no credentials");
    in_a_container("ls").env("AWS_PROFILE", "bare").run().await.fails(2, "has no credentials");
    let without_files = in_a_container("ls").env("AWS_CONFIG_FILE", "/dev/null");
    without_files.env("AWS_PROFILE", "prod").run().await.fails(2, "no AWS profile called prod");
    assert_eq!(scene.bucket.count(|_| true) + scene.issuer.count(|_| true), 0);
}

#[tokio::test]
async fn variables_may_be_empty_or_end_with_a_newline() {
    let scene = Scene::new(issue).await;
    let ls = scene.tuslock("ls").env("AWS_REGION", "").env("AWS_ACCESS_KEY_ID", "KEY\n");
    ls.env("AWS_SECRET_ACCESS_KEY", "dummy\n").run().await.exits(0);
    assert_eq!(scene.last_key_id(), "KEY");

    let default = "[default]\naws_access_key_id = DEFAULT\naws_secret_access_key = dummy";
    scene.home.write(".aws/credentials", default);
    scene.tuslock("ls").env("AWS_PROFILE", "").run().await.exits(0);
    assert_eq!(scene.last_key_id(), "DEFAULT");
}

#[tokio::test]
async fn the_region_in_the_environment_beats_a_profiles() {
    let scene = Scene::new(issue).await;
    let keys = "[bare]\naws_access_key_id = BARE\naws_secret_access_key = dummy";
    scene.home.write(".aws/credentials", keys);
    for (variable, region) in [("us-west-2", "/us-west-2/"), ("", "/eu-west-1/")] {
        scene.tuslock("ls --profile bare").env("AWS_REGION", variable).run().await.exits(0);
        assert!(scene.bucket.requests().pop().unwrap().header("authorization").contains(region));
    }
}

#[tokio::test]
async fn a_slow_source_is_not_taken_for_a_slow_store() {
    let scene = Scene::new(issue).await;
    scene.home.write("process", "sleep 9");
    let ran = scene.tuslock("ls --profile process --timeout 5s").run().await;
    ran.fails(1, "the credential_process of the profile process");
}

#[tokio::test]
async fn a_watch_reads_its_profile_again() {
    let scene = Scene::new(issue).await;
    let use_key = |key_id: &str| {
        let file = scene.home.write(key_id, credentials(key_id, "dummy", "t", secs(2)));
        scene.home.write(".aws/config", format!("[default]\ncredential_process = cat {file}\n"));
    };
    use_key("FIRST");
    let _watching = scene.tuslock("watch --interval 200ms").start();
    for key_id in ["FIRST", "SECOND"] {
        use_key(key_id);
        eventually(key_id, async || {
            scene.bucket.count(|_| true) > 0 && scene.last_key_id() == key_id
        })
        .await;
    }
}

/// Garage ignores session tokens, so the proxy can refuse those that have expired.
async fn a_hold_outlasts_its_credentials(backend: Backend) {
    const LIFE: Duration = secs(12);
    let (site, home) = (Site::new(backend).await, Home::new());
    let agent = Proxy::mock(|_| {
        let token = (now() + LIFE).millis().to_string();
        Fault::Body(credentials(
            &setting("AWS_ACCESS_KEY_ID"),
            &setting("AWS_SECRET_ACCESS_KEY"),
            &token,
            LIFE,
        ))
    })
    .await;
    let bucket = site
        .proxy(|request| match request.header("x-amz-security-token").parse::<i64>() {
            Ok(expiry) if expiry > now().millis() => Fault::None,
            _ => s3_error(400, "ExpiredToken", "The provided token has expired."),
        })
        .await;
    let hold = format!(
        "-s {} --endpoint {} hold a --allow-empty --best-effort --lease 20s -- sleep 25",
        site.address, bucket.endpoint
    );
    home.tuslock(&hold)
        .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.endpoint)
        .run()
        .await
        .exits(0);
    assert!(agent.count(|_| true) >= 3);
    site.assert_empty().await;
}
