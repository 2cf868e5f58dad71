//! ConsumerGroups, changed by saving the file.

use klamm::operator::admin::{Offset, TopicPartition};
use serde_json::json;

use super::client::{IdleConsumer, committed, now, produce};
use super::instance::{Instance, cluster, condition, group, topic};
use crate::support::eventually;

const KIND: &str = "ConsumerGroup";

fn orders(partitions: u8) -> String {
    let config = "group.initial.rebalance.delay.ms: 0, log.retention.ms: -1";
    cluster(&format!("replicas: 1, config: {{{config}}}"))
        + &topic("orders", &format!("partitions: {partitions}"))
}

#[tokio::test]
async fn starting_offsets_are_set_only_where_none_is_committed() {
    let dev = Instance::running(&(orders(2) + &group("used", ""))).await;
    let admin = dev.admin();
    produce(&admin, "orders", 0, &[1_000, 2_000, 3_000]).await;
    produce(&admin, "orders", 1, &[1_000]).await;
    let own = [(TopicPartition::new("orders", 0), Offset(2))].into();
    admin.group("used").await.unwrap().commit(&own, None).await.unwrap();
    // Without a list, its topics are those that it has offsets for.
    dev.until(KIND, "used", |status| status["topics"][0]["lag"] == 1).await;

    let cases = [
        ("early", "Earliest", ["orders-0@0", "orders-1@0"], 4),
        ("late", "Latest", ["orders-0@3", "orders-1@1"], 0),
        ("timed", "1970-01-01T00:00:02Z", ["orders-0@1", "orders-1@1"], 2),
        ("used", "Earliest", ["orders-0@2", "orders-1@0"], 2),
    ];
    let spec = |start| format!("topics: [orders], startFrom: {start}, maxLag: 3");
    let groups = cases.map(|(name, start, ..)| group(name, &spec(start))).concat();
    dev.save(&(orders(2) + &groups)).await;
    for (name, _, offsets, lag) in cases {
        let status = dev.until(KIND, name, |status| status["lag"] == lag).await;
        assert_eq!(committed(&admin, name).await, offsets, "{name}");
        assert_eq!(condition(&status, "Lagging")["status"], if lag > 3 { "True" } else { "False" });
        assert_eq!(condition(&status, "Ready")["status"], "True");
    }

    produce(&admin, "orders", 1, &[now(); 5]).await;
    let status = dev.until(KIND, "late", |status| status["lag"] == 5).await;
    assert_eq!(status["topics"], json!([{"name": "orders", "lag": 5, "knownPartitions": 2}]));
    dev.line("consumergroup/late Ready, Lagging, state Empty, members 0, idle 0, lag 5").await;
}

#[tokio::test]
async fn a_live_group_is_left_alone_and_a_new_partition_loses_nothing() {
    let billing = group("billing", "topics: [orders], startFrom: Latest, deletionPolicy: Delete");
    let dev = Instance::running(&(orders(1) + &billing)).await;
    let admin = dev.admin();
    let consumer = IdleConsumer::join(&dev.address(), "billing").await;
    dev.line("consumergroup/billing Ready, state Stable, members 1, idle 1").await;

    dev.save(&(orders(2) + &billing)).await;
    produce(&admin, "orders", 1, &[now(); 2]).await;
    dev.until(KIND, "billing", |status| status["lag"] == 2).await;
    assert_eq!(committed(&admin, "billing").await, ["orders-0@0"]);

    consumer.leave().await;
    let started = async || committed(&admin, "billing").await.get(1).cloned().ok_or("none");
    assert_eq!(eventually("the new partition's offset", started).await, "orders-1@0");

    let consumer = IdleConsumer::join(&dev.address(), "billing").await;
    dev.save(&orders(2)).await;
    dev.reason(KIND, "billing", "GroupInUse").await;
    consumer.leave().await;
    dev.until(KIND, "billing", |status| status.is_null()).await;
    assert!(committed(&admin, "billing").await.is_empty());
}

#[tokio::test]
async fn what_a_group_waits_for_is_in_its_status() {
    let groups = [
        group("waiting", "topics: [later], startFrom: Earliest"),
        group("rival", "groupId: waiting"),
        group("vague", "startFrom: yesterday"),
    ];
    let dev = Instance::running(&(orders(1) + &groups.concat())).await;
    for (name, reason, field) in [
        ("waiting", "WaitingForTopic", "spec.topics"),
        ("rival", "Conflict", "spec.groupId"),
        ("vague", "InvalidSpec", "spec.startFrom"),
    ] {
        assert!(dev.reason(KIND, name, reason).await.starts_with(field), "{name}");
    }

    dev.save(&(orders(1) + &groups[0] + &topic("later", ""))).await;
    dev.reason(KIND, "waiting", "Converged").await;
    dev.save(&orders(1)).await;
    dev.line("consumergroup/waiting is removed").await;
    assert_eq!(committed(&dev.admin(), "waiting").await, ["later-0@0"]);
}

#[tokio::test]
async fn a_reset_waits_for_an_empty_group_and_is_never_repeated() {
    let file =
        |reset| orders(1) + &group("billing", &format!("topics: [orders], reset: {{{reset}}}"));
    let dev = Instance::running(&file("id: first, to: Earliest")).await;
    let admin = dev.admin();
    produce(&admin, "orders", 0, &[1_000, 2_000, 3_000]).await;
    let consumer = IdleConsumer::join(&dev.address(), "billing").await;
    let second = file("id: second, to: '1970-01-01T00:00:02Z'");
    dev.save(&second).await;
    assert!(dev.reason(KIND, "billing", "GroupInUse").await.starts_with("spec.reset"));
    assert_eq!(committed(&admin, "billing").await, ["orders-0@0"]);
    consumer.leave().await;
    dev.until(KIND, "billing", |status| status["lastReset"] == "second" && status["lag"] == 2)
        .await;

    // Neither a resource that is created anew, nor a reset that stopped after its commit.
    let billing = admin.group("billing").await.unwrap();
    let read = [(TopicPartition::new("orders", 0), Offset(3))].into();
    for (file, id, stamp) in
        [(second, "second", None), (file("id: third, to: Earliest"), "third", Some("third"))]
    {
        dev.save(&orders(1)).await;
        dev.until(KIND, "billing", |status| status.is_null()).await;
        billing.commit(&read, stamp).await.unwrap();
        dev.save(&file).await;
        dev.until(KIND, "billing", |status| status["lastReset"] == id).await;
        assert_eq!(committed(&admin, "billing").await, ["orders-0@3"]);
        assert_eq!(billing.stamp().await.unwrap(), None);
    }
}
