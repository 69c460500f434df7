use super::store::TestStore;
use crate::engine::{excerpt, resolve_one};
use crate::lock::{SpelledId, UploadId};
use crate::store::Server;

/// A server whose ids may contain folders, as tusd's do.
const WITH_FOLDERS: Server = Server {
    spelling: |pasted| SpelledId { on_storage: pasted.stem.into(), as_written: pasted.stem },
    ..Server::PLAIN
};

#[tokio::test(start_paused = true)]
async fn a_whole_id_that_is_gone_does_not_name_its_neighbour() {
    let uuid = "0f8fad5b-d9cb-469f-a165-70867728950e";
    for (stored, text, is_its_start) in [
        ("acme-report-12", "acme-report-1", false),
        ("acme-report-1-appendix", "acme-report-1", false),
        (&format!("acme/{uuid}-thumb"), &format!("acme/{uuid}"), false),
        (&format!("acme/{uuid}-thumb"), "acme/0f8fad5b", true),
        (&format!("tenant-12/{uuid}"), "tenant-1", false),
        ("100000012", "10000001", false),
        ("01ARZ3NDEKTSV4RRFFQ69G5FAV", "01ARZ3ND", true),
        (uuid, &uuid[..8], true),
        (uuid, &uuid[..35], true),
    ] {
        let mut store = TestStore::new();
        store.profile.server = &WITH_FOLDERS;
        store.receive(&UploadId::new(stored).unwrap(), 1);
        let resolved = resolve_one(&store.open(), text).await.unwrap();
        assert_eq!(resolved.id.as_str(), if is_its_start { stored } else { text });
    }
}

#[test]
fn a_message_repeats_no_secret_of_a_url() {
    for url in ["https://ana:dummy@host/a", "/a;jsessionid=dummy", "/a#t=dummy", "/a?t=dummy"] {
        assert!(!excerpt(url).contains("dummy"), "{url}");
    }
}
