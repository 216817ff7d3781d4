//! What a copy gets when it sends a request to another copy's sink.

use anyhow::Result;
use germline_egress::{CopyStage, RequestDifference, RequestFingerprint};
use germline_flow::Sink;

use crate::fake_sink::{echo, ok};
use crate::harness::{Harness, PLACEHOLDER};

#[tokio::test]
async fn a_copy_that_receives_a_sink_gets_its_scrubbed_replies_and_sends_it_nothing() -> Result<()> {
    let mut test = Harness::new(echo).await?;
    let (api, mut stats) = (test.sink("api", "")?, test.sink("stats", "")?);
    stats.receives.sources.insert(api.source());
    let [own, other] = test.copies([api, stats]).await?;
    let headers = [("authorization", PLACEHOLDER)];
    let (replayed, real) = tokio::try_join!(other.send("POST /a", &headers, "b"), own.send("POST /a", &headers, "b"))?;
    assert_eq!([replayed, real], [(); 2].map(|()| (200, format!("/a\n{PLACEHOLDER}\nb"))));
    let difference =
        RequestFingerprint::compare(&other.monitor.record().intercepted["api"], &own.replay_log.sent("api"));
    assert_eq!(difference, RequestDifference::None);

    own.replay_log.advance("api", CopyStage::Closed);
    assert_eq!(other.send("GET /never-sent", &[], "").await?.0, 424);
    assert_eq!(other.monitor.record().unmatched, ["api".into()].into());
    assert_eq!(test.sink.received().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_copy_that_does_not_receive_a_sink_gets_a_fixed_reply() -> Result<()> {
    for (one_way, status) in [(false, 424), (true, 200)] {
        let mut test = Harness::new(ok).await?;
        let [own, other] = test.copies([Sink { one_way, ..test.sink("api", "")? }, test.sink("stats", "")?]).await?;
        assert_eq!(own.send("GET /", &[], "").await?, (200, "ok".into()));
        let reply = other.send("GET /", &[], "").await?;
        assert_eq!((reply.0, reply.1 == "ok", test.sink.received().len()), (status, false, 1));
    }
    Ok(())
}
