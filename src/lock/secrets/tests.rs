use proptest::prelude::*;

use super::*;
use crate::lock::fixtures::seeded;

/// `{"alg":"none"}`, `dummy` and `dummy`, each in Base64.
const JWT: &str = "eyJhbGciOiJub25lIn0.ZHVtbXk.ZHVtbXk";
const RANDOM: &str = "dUmMy0dUmMy1dUmMy2dUmMy3dUmMy4dUmMy5";

#[track_caller]
fn assert_hidden(key: &str, value: &str) {
    assert_eq!(hide_value(key, value).as_deref(), Some(HIDDEN), "{key}={value}");
}

#[track_caller]
fn assert_shown(key: &str, value: &str) {
    assert_eq!(hide_value(key, value), None, "{key}={value}");
}

#[test]
fn a_key_that_names_a_secret_hides_any_value() {
    let keys = "token Authorization x-api-key myAPIKey apikey ACCESS_KEY accesstoken userAuth \
                credentials db.password2 X-Amz-Signature Cookie sessionId JSESSIONID jwt \
                pass db_pass pw stripe_key";
    for key in keys.split_whitespace() {
        assert_hidden(key, "dummy");
        assert_hidden(key, "https://example.org/dummy");
        assert_shown(key, "");
        assert_shown(key, "true");
    }
    for key in ["author", "authority", "key", "objectKey", "secretary", "design", "token_type"] {
        assert_shown(key, "dummy");
    }
}

#[test]
fn a_definite_credential_is_hidden_even_as_a_file_name() {
    for value in [
        JWT,
        &format!("see {JWT}, please"),
        "Bearer dummy-token",
        "Basic ZHVtbXk6ZHVtbXk=",
        "Token 0123456789abcdef0123",
        "https://hooks.slack.com/services/T0/B0/dummy",
        "-----BEGIN RSA PRIVATE KEY-----\ndummy",
        "ghp_dummydummydummydummy",
        "copy of postgres://user:dummy@db/uploads",
        r#"{"source":"ftp:\/\/user:dummy@host"}"#,
    ] {
        assert_hidden("note", value);
        assert_hidden("filename", value);
    }
}

#[test]
fn a_probable_credential_is_hidden_unless_it_is_a_file_name() {
    for value in [
        RANDOM,
        r#"{"user": {"id": 7, "accessToken": "dummy"}}"#,
        r#"{"inner":"{\"password\":\"dummy\"}"}"#,
        "AccountName=uploads;AccountKey=dummy",
        "password: dummy",
        "X-Api-Key: dummy",
        "Authorization: Bearer dummy",
    ] {
        assert_hidden("context", value);
        assert_shown("filename", value);
    }
    assert_hidden("context", r#"{"url":"https://example.org/a?v=1\u0026sig=dummy"}"#);
}

#[test]
fn ordinary_values_stay() {
    for value in [
        "Basic training.mp4",
        "Basic plan",
        "Bearer bonds",
        "Ring bearer IMG_0001 (1).jpg",
        "Bearer certificates_2024.pdf",
        "secret-token-password.txt",
        "85d3c383-91e2-4b68-af73-fd056aad3155",
        "MyExport-85d3c383-91e2-4b68-af73-fd056aad3155",
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
        "sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=",
        "Ana.Lima1987@example.org",
        "Photos/Holiday2024/SummerInItaly/IMG_0001",
        "QuarterlyReportForTheBoardOfDirectors2024",
        "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
        "Recording of the session: part 2",
        r#"{"author":"Ana","token":null,"password":""}"#,
        "https://ana@example.org:8443/a?page=2&key=photos/a.jpg#top",
    ] {
        assert_shown("note", value);
    }
    for key in ["checksum", "contentSha256", "driveId", "relativePath"] {
        assert_shown(key, RANDOM);
    }
}

#[test]
fn a_url_loses_only_its_secrets() {
    for (url, shown) in [
        ("/files/a?token=dummy&part=2", "/files/a?token=[hidden]&part=2"),
        ("/files/a;jsessionid=dummy", "/files/a;jsessionid=[hidden]"),
        ("/a?api%5Fkey=dummy#top", "/a?api%5Fkey=[hidden]#top"),
        ("/a#access_token=dummy", "/a#access_token=[hidden]"),
        ("/a?id=1;token=dummy", "/a?id=[hidden]"),
        ("/a?path=/b?token=dummy", "/a?path=[hidden]"),
        ("/a?next=%2Fb%3Fsig%3Ddummy", "/a?next=[hidden]"),
        ("/a?next=ftp://user:dummy@host", "/a?next=[hidden]"),
        (&format!("/a?t={RANDOM}"), "/a?t=[hidden]"),
        (&format!("/a?{JWT}"), "/a?[hidden]"),
        (&format!("/a#{JWT}="), "/a#[hidden]"),
        (&format!("/a/{JWT}/b"), "[hidden]"),
        ("/a?key=0123456789abcdef0123", "/a?key=[hidden]"),
        ("https://0123456789abcdef0123@host/a", "https://[hidden]@host/a"),
        ("https://user:dum@my@host/a?v=1", "https://user:[hidden]@host/a?v=1"),
    ] {
        assert_eq!(hide_in_url(url), shown);
        assert_eq!(hide_value("callback", url).as_deref(), Some(shown));
    }
}

#[test]
fn a_file_name_or_path_loses_the_secrets_of_its_query() {
    for (key, value, shown) in [
        ("filename", "report.pdf?token=dummy", "report.pdf?token=[hidden]"),
        ("relativePath", "dl/a.pdf?v=1&access_token=dummy", "dl/a.pdf?v=1&access_token=[hidden]"),
        ("source_path", "https://a.b/my file?sig=dummy", "https://a.b/my file?sig=[hidden]"),
    ] {
        assert_eq!(hide_value(key, value).as_deref(), Some(shown));
    }
    assert_shown("filename", "Why me? A=B.pdf");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_token_is_hidden_whatever_is_around_it(
        key in "[a-zA-Zé_]{0,9}",
        before in "(https://|/)?[a:/@?&#;=%\"\\\\ é]{0,12}",
        after in "[a:/@?&#;=%\"\\\\ é]{0,12}",
    ) {
        let shown = hide_value(&key, &format!("{before}{JWT}{after}"));
        prop_assert!(shown.as_ref().is_some_and(|shown| !shown.contains(JWT)), "{shown:?}");
    }
}
