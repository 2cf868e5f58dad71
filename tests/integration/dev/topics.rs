//! Topics, changed by saving the file.

use klamm::operator::admin::{Admin, Config};

use super::client::{end, now, produce};
use super::instance::{Instance, cluster, condition, resource, topic};
use crate::support::eventually;

fn config(entries: &[(&str, &str)]) -> Config {
    entries.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

async fn until_config(admin: &Admin, topic: &str, expected: &[(&str, &str)]) {
    let attempt = async || {
        let actual = admin.topic_config(topic).await?;
        anyhow::ensure!(actual == config(expected), "{actual:?}");
        Ok(())
    };
    eventually("the topic's settings", attempt).await;
}

async fn existing(admin: &Admin, names: &[&str]) -> Vec<String> {
    admin.topics(names).await.unwrap().into_keys().collect()
}

#[tokio::test]
async fn a_topic_is_created_grown_and_kept_to_its_settings() {
    let file = |spec| cluster("replicas: 1") + &topic("orders", spec);
    let dev = Instance::running(&file("partitions: 2, config: {retention.ms: -1}")).await;
    let admin = dev.admin();
    assert_eq!(admin.topics(&["orders"]).await.unwrap()["orders"].partitions.len(), 2);
    until_config(&admin, "orders", &[("retention.ms", "-1")]).await;

    let drift = [("retention.ms", "99000"), ("max.message.bytes", "7")];
    let drift = drift.map(|(name, value)| (name.to_owned(), Some(value.to_owned()))).into();
    admin.alter_topic_config("orders", &drift).await.unwrap();
    until_config(&admin, "orders", &[("retention.ms", "-1")]).await;

    dev.save(&file("partitions: 5, config: {segment.ms: 6.048e+08}")).await;
    let status = dev.until("Topic", "orders", |status| status["partitions"] == 5).await;
    assert_eq!(status["observedGeneration"], 2);
    until_config(&admin, "orders", &[("segment.ms", "604800000")]).await;
    dev.line("topic/orders Ready, partitions 5").await;

    dev.save(&file("partitions: 4")).await;
    assert!(dev.reason("Topic", "orders", "InvalidSpec").await.starts_with("spec.partitions: "));
    assert_eq!(condition(&dev.status("Topic", "orders"), "Stalled")["status"], "True");
}

#[tokio::test]
async fn adoption_keeps_the_records_and_their_retention() {
    let dev = Instance::running(&cluster("replicas: 1")).await;
    let admin = dev.admin();
    let settings = config(&[("retention.ms", "-1"), ("max.message.bytes", "5000")]);
    admin.create_topic("Old_1", Some(1), None, &settings).await.unwrap();
    produce(&admin, "Old_1", 0, &[1_000, 2_000]).await;
    let id = admin.topics(&["Old_1"]).await.unwrap()["Old_1"].id;

    dev.save(&(cluster("replicas: 1") + &topic("old", "topicName: Old_1"))).await;
    assert!(dev.reason("Topic", "old", "Converged").await.contains("retention.ms=-1"));
    assert_eq!(dev.status("Topic", "old")["topicId"], id.to_string());
    until_config(&admin, "Old_1", &[("retention.ms", "-1")]).await;
    assert_eq!(end(&admin, "Old_1").await, 2);
}

#[tokio::test]
async fn the_oldest_resource_owns_a_topic_and_hands_it_over_with_its_records() {
    let base = cluster("replicas: 1");
    let first = topic("z-first", "topicName: t, deletionPolicy: Delete");
    let second = topic("a-second", "topicName: t, partitions: 3, deletionPolicy: Delete");
    let dev = Instance::running(&format!("{base}{first}{second}")).await;
    let admin = dev.admin();
    assert!(dev.reason("Topic", "a-second", "Conflict").await.contains("default/z-first"));
    assert_eq!(dev.status("Topic", "z-first")["partitions"], 1);
    produce(&admin, "t", 0, &[now()]).await;

    dev.save(&format!("{base}{second}{}", topic("retained", ""))).await;
    dev.until("Topic", "a-second", |status| status["partitions"] == 3).await;
    dev.reason("Topic", "retained", "Converged").await;
    assert_eq!(end(&admin, "t").await, 1);

    dev.save(&base).await;
    dev.line("topic/a-second is deleted").await;
    dev.line("topic/retained is removed").await;
    assert_eq!(existing(&admin, &["t", "retained"]).await, ["retained"]);
}

#[tokio::test]
async fn each_fault_names_its_field_and_leaves_the_others_working() {
    let foreign = |name: &str, namespace: &str| {
        let spec = "clusterRef: {name: events, namespace: default}";
        resource("Topic", &format!("{name}, namespace: {namespace}"), spec)
    };
    let file = [
        cluster("replicas: 1, allowedNamespaces: [{name: shop, prefix: shop.}]"),
        topic("setting", "config: {retension.ms: 1}"),
        topic("internal", "topicName: __consumer_offsets"),
        topic("copies", "replicationFactor: 2"),
        resource("Topic", "lost", "clusterRef: {name: other}"),
        foreign("stranger", "other"),
        foreign("unprefixed", "shop"),
        foreign("shop.orders", "shop"),
    ];
    let dev = Instance::running(&file.concat()).await;
    let faults = [
        ("setting", "InvalidSpec", "spec.config[retension.ms]", "the nearest is retention.ms"),
        ("internal", "InvalidSpec", "spec.topicName", "choose another"),
        ("copies", "InvalidSpec", "spec.replicationFactor", "lower it to 1"),
        ("lost", "WaitingForCluster", "spec.clusterRef", "create it"),
        ("stranger", "NotAllowed", "spec.clusterRef.namespace", "spec.allowedNamespaces"),
        ("unprefixed", "NotAllowed", "spec.topicName", "must start with shop."),
    ];
    for (name, reason, field, fix) in faults {
        let message = dev.reason("Topic", name, reason).await;
        assert!(message.starts_with(field) && message.contains(fix), "{message}");
    }
    let names = [&faults.map(|fault| fault.0)[..], &["shop.orders"]].concat();
    assert_eq!(existing(&dev.admin(), &names).await, ["shop.orders"]);
}

#[tokio::test]
async fn a_bad_save_changes_nothing_and_a_good_one_applies_cluster_settings() {
    let base = cluster("replicas: 1, config: {num.partitions: 4, log.retention.hours: 72}");
    let orders = topic("orders", "deletionPolicy: Delete");
    let dev = Instance::running(&format!("{base}{orders}")).await;
    let admin = dev.admin();
    let before = dev.status("Topic", "orders");
    assert_eq!(before["partitions"], 4);

    let new = topic("new", "");
    for (file, cause) in [
        (String::new(), "there is no CoordinatorEnsemble"),
        (format!("{base}{new}spec: ["), "line"),
        (format!("{base}{new}{}", topic("x", "confg: {}")), "the nearest is config"),
        (format!("{base}{new}{}", topic("orders", "topicName: x")), "cannot be changed"),
    ] {
        let verdict = dev.try_save(&file).await;
        assert!(verdict.starts_with("not applied") && verdict.contains(cause), "{verdict}");
    }
    assert_eq!(existing(&admin, &["orders", "new"]).await, ["orders"]);
    assert_eq!(dev.status("Topic", "orders"), before);

    dev.save(&(cluster("replicas: 1, config: {num.partitions: 2}") + &orders + &new)).await;
    dev.until("Topic", "new", |status| status["partitions"] == 2).await;
    let settings = config(&[("num.partitions", "2")]);
    assert_eq!(admin.cluster_config().await.unwrap(), settings);
    assert!(admin.sync_cluster_config(&settings).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_replication_factor_changes_at_the_throttled_rate_and_can_be_taken_back() {
    let file = |throttle, factor| {
        cluster(&format!("replicas: 3, rebalance: {{throttle: {throttle}}}"))
            + &topic("orders", &format!("replicationFactor: {factor}"))
    };
    let dev = Instance::running(&file("1Ki", 1)).await;
    let admin = dev.admin();
    for _ in 0..10 {
        produce(&admin, "orders", 0, &[now(); 5000]).await;
    }
    let factor = async |factor: u8| {
        let status = dev
            .until("Topic", "orders", |it| {
                it["replicationFactor"] == factor && it["bytesRemaining"].is_null()
            })
            .await;
        assert_eq!(condition(&status, "Ready")["status"], "True");
    };

    dev.save(&file("1Ki", 3)).await;
    let status = dev.until("Topic", "orders", |it| it["bytesRemaining"].is_number()).await;
    assert!(status["bytesRemaining"].as_i64() > Some(1_000_000), "{status}");
    assert_eq!(
        (&status["replicationFactor"], &condition(&status, "Ready")["status"]),
        (&1.into(), &"False".into())
    );
    produce(&admin, "orders", 0, &[now()]).await;
    dev.save(&file("1Ki", 1)).await;
    factor(1).await;

    dev.save(&file("50Mi", 3)).await;
    factor(3).await;
    dev.save(&file("50Mi", 2)).await;
    factor(2).await;
    assert_eq!(end(&admin, "orders").await, 50_001);
}
