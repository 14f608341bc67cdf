//! A remote deck blocks, so it has to work from any thread: a tokio runtime's too.

use motiondeck::{ConnectOptions, Deck, Device, OpenOptions, SampleOptions};
use tokio::runtime::Builder;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cache/fixtures/v1_joints.deck");

#[test]
fn a_remote_deck_works_outside_tokio_and_inside_either_kind_of_runtime() {
    let mut options = OpenOptions::default();
    options.device = Device::Cpu;
    let local = Deck::open(&[FIXTURE], &options).unwrap();
    let server = motiondeck::Server::start(&local, "127.0.0.1", 0, Some("secret"), false).unwrap();
    let read = |deck: &Deck| deck.read_clip(0, &SampleOptions::default()).unwrap();

    let check = || {
        let mut options = ConnectOptions::default();
        options.device = Device::Cpu;
        options.token = Some("secret".into());
        let remote = Deck::connect(server.url(), &options).unwrap();
        assert_eq!(read(&remote), read(&local));
        assert_eq!(remote.dataset().visuals(0).unwrap(), local.dataset().visuals(0).unwrap());
    };
    check();
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        builder.build().unwrap().block_on(async { check() });
    }
}
