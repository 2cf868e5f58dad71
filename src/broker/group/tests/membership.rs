use super::*;

fn anyone<const N: usize>() -> [Identity; N] {
    std::array::from_fn(|_| Identity::default())
}

#[test]
fn the_initial_delay_gathers_members_into_one_generation() {
    let mut rig = Rig::new();
    let first = rig.join(&Identity::default());
    rig.wait(DELAY - SECOND);
    let second = rig.join(&Identity::default());
    rig.wait(DELAY);
    assert!(rig.is_waiting(first), "a newcomer buys another delay");
    rig.wait(SECOND);
    let (leader, follower) = (rig.joined(first), rig.joined(second));
    assert_eq!(
        (leader.generation_id, &leader.leader, leader.members.len()),
        (1, &leader.member_id, 2)
    );
    assert_eq!((follower.generation_id, follower.members.len()), (1, 0));

    rig.is_stalled = true;
    let early = rig.sync(&follower);
    rig.sync(&leader);
    assert!(rig.is_waiting(early), "the assignment is not yet committed");
    assert_eq!(rig.heartbeat(&follower), Ok(()));
    rig.commit_next();
    assert_eq!(rig.assignment(early), follower.member_id);
}

#[test]
fn a_newcomer_starts_a_generation_that_fences_the_old_one() {
    let mut rig = Rig::new();
    let [old] = rig.form(anyone());
    let newcomer = rig.join(&Identity::default());
    assert_eq!(rig.heartbeat(&old), Err(RebalanceInProgress));
    assert_eq!(rig.commit(Some(&old), "orders", 1), Ok(()), "it hands over its position");
    let Ok(Reply::Described(group)) = rig.call(Action::Describe) else { panic!() };
    assert!(
        group.members.iter().any(|member| member.member_assignment == old.member_id.as_bytes())
    );
    let rejoin = rig.join(&identity(&old));
    let new = rig.joined(rejoin);
    assert_eq!(rig.joined(newcomer).generation_id, 2);
    assert_eq!(rig.heartbeat(&old), Err(IllegalGeneration));
    assert_eq!(rig.commit(Some(&old), "orders", 2), Err(IllegalGeneration));
    assert_eq!(rig.commit(Some(&new), "orders", 2), Err(RebalanceInProgress));
    assert_eq!(rig.commit(None, "orders", 2), Err(UnknownMemberId));
    assert_eq!(rig.offsets(), [1]);
}

#[test]
fn only_the_leader_or_a_changed_subscription_rebalances_by_rejoining() {
    let mut rig = Rig::new();
    let [leader, follower] = rig.form(anyone());
    let repeat = rig.join(&identity(&follower));
    assert_eq!(rig.joined(repeat), follower);

    // What a cooperative consumer does once it has given up partitions.
    let mut changed = join_request(&identity(&follower), &["range"]);
    changed.protocols[0].metadata = subscription("refunds");
    rig.join_at(9, &changed);
    let rejoin = rig.join(&identity(&leader));
    let leader = rig.joined(rejoin);
    assert!(leader.members.iter().any(|member| member.metadata == subscription("refunds")));

    rig.sync(&leader);
    rig.join(&identity(&leader));
    assert_eq!(rig.summary(), "PreparingRebalance 2");
}

#[test]
fn the_protocol_is_the_favourite_among_those_all_speak() {
    let mut rig = Rig::new();
    let mut join = |assignors| rig.join_at(3, &join_request(&Identity::default(), assignors));
    let first = join(&["own", "range", "sticky"]);
    join(&["sticky", "range"]);
    join(&["own", "sticky", "range"]);
    let stranger = join(&["own"]);
    assert_eq!(rig.reply(stranger), Err(InconsistentGroupProtocol));
    rig.wait(2 * DELAY);
    assert_eq!(rig.joined(first).protocol_name.unwrap(), *"sticky");
}

#[test]
fn members_that_fall_silent_or_do_not_rejoin_are_removed() {
    let mut rig = Rig::new();
    let [silent, stuck, good] = rig.form(anyone());
    rig.wait_beating(SESSION - SECOND, &[&stuck, &good]);
    assert_eq!(rig.summary(), "Stable 3");
    rig.wait(SECOND);
    assert_eq!(rig.heartbeat(&silent), Err(UnknownMemberId));

    let rejoin = rig.join(&identity(&good));
    rig.wait_beating(REBALANCE - SECOND, &[&stuck]);
    assert!(rig.is_waiting(rejoin), "a blocked member outlasts its session");
    rig.wait(SECOND);
    let joined = rig.joined(rejoin);
    assert_eq!((joined.leader, joined.members.len()), (good.member_id, 1));
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let mut rig = Rig::new();
    let tickets = anyone().map(|who| rig.join(&who));
    rig.wait(2 * DELAY);
    let [leader, follower] = tickets.map(|ticket| rig.joined(ticket));
    let sync = rig.sync(&follower);
    rig.wait_beating(REBALANCE, &[&leader]);
    assert_eq!(rig.reply(sync), Err(RebalanceInProgress));
    assert_eq!(rig.heartbeat(&leader), Err(UnknownMemberId));
}

#[test]
fn an_unused_invitation_holds_a_rebalance_for_one_session() {
    let mut rig = Rig::new();
    let [member] = rig.form(anyone());
    rig.join_at(9, &join_request(&Identity::default(), &["range"]));
    assert_eq!(rig.summary(), "Stable 1");
    let rejoin = rig.join(&identity(&member));
    assert!(rig.is_waiting(rejoin));
    rig.wait(SESSION);
    assert_eq!(rig.joined(rejoin).members.len(), 1);
}

#[test]
fn a_failover_keeps_the_generation_and_the_assignment() {
    let mut rig = Rig::new();
    let [a, b] = rig.form(anyone());
    rig.commit(Some(&a), "orders", 7).unwrap();
    rig.wait(SESSION - SECOND);
    let before = rig.call(Action::Describe);
    rig.fail_over();
    rig.wait(SESSION - SECOND);
    assert_eq!(rig.call(Action::Describe), before);
    assert_eq!((rig.heartbeat(&a), rig.heartbeat(&b), rig.offsets()), (Ok(()), Ok(()), vec![7]));

    let leave = Action::Leave(vec![identity(&a), identity(&b), identity(&b)]);
    assert_eq!(rig.call(leave), Ok(Reply::Each(vec![Ok(()), Ok(()), Err(UnknownMemberId)])));
    rig.fail_over();
    assert_eq!(rig.summary(), "Empty 0");
    rig.call(Action::Delete).unwrap();
    assert_eq!(
        rig.call(Action::Leave(vec![identity(&a)])),
        Ok(Reply::Each(vec![Err(UnknownMemberId)]))
    );
}

#[test]
fn a_static_member_restarts_without_a_rebalance() {
    let mut rig = Rig::new();
    let [leader, other] = rig.form([instance("a"), instance("b")]);
    let restart = rig.join(&instance("a"));
    let restarted = rig.joined(restart);
    assert!(restarted.skip_assignment && restarted.leader == restarted.member_id);

    rig.fail_over();
    let sync = rig.sync(&restarted);
    assert_eq!(rig.assignment(sync), leader.member_id);
    assert_eq!(rig.heartbeat(&other), Ok(()));
    let zombie = Identity { member_id: leader.member_id, ..instance("a") };
    assert_eq!(rig.call(Action::Heartbeat(zombie, Generation(1))), Err(FencedInstanceId));

    let old_client = rig.join_at(8, &join_request(&instance("a"), &["range"]));
    let old_client = rig.joined(old_client);
    assert!(!old_client.skip_assignment && old_client.leader != old_client.member_id);

    assert_eq!(rig.call(Action::Leave(vec![instance("b")])), Ok(Reply::Each(vec![Ok(())])));
    assert_eq!(rig.summary(), "PreparingRebalance 1");
}

#[test]
fn a_refused_append_changes_no_member_and_fails_the_assignment() {
    let mut rig = Rig::new();
    let [member] = rig.form([instance("a")]);
    rig.refusal = Some(NotEnoughReplicas);
    let restart = rig.join(&instance("a"));
    assert_eq!(rig.reply(restart), Err(CoordinatorNotAvailable));
    assert_eq!(rig.heartbeat(&member), Ok(()));

    let rejoin = rig.join(&identity(&member));
    let joined = rig.joined(rejoin);
    let sync = rig.sync(&joined);
    assert_eq!(rig.reply(sync), Err(CoordinatorNotAvailable));
    assert_eq!(rig.summary(), "PreparingRebalance 1");
}

#[test]
fn a_group_is_limited_in_members_and_in_bytes() {
    let admitted = |request: JoinGroupRequest, version| {
        let mut rig = Rig::new();
        let mut is_refused = |_: &_| {
            let ticket = rig.join_at(version, &request);
            rig.replies.get(&ticket) == Some(&Err(GroupMaxSizeReached))
        };
        (0..=limits::GROUP_MEMBERS).find(&mut is_refused)
    };
    let mut request = join_request(&Identity::default(), &["range"]);
    assert_eq!(admitted(request.clone(), 9), Some(limits::GROUP_MEMBERS));
    request.protocols[0].metadata = vec![0; limits::MEMBER_METADATA_BYTES].into();
    assert_eq!(admitted(request, 3), Some(15));

    let mut rig = Rig::new();
    let join = rig.join(&Identity::default());
    rig.wait(DELAY);
    let mut sync = sync_request(&rig.joined(join));
    sync.assignments[0].assignment = vec![0; limits::GROUP_BYTES].into();
    assert_eq!(rig.call(Action::Sync(sync)), Err(MessageTooLarge));
}

#[test]
fn a_join_outside_the_limits_is_refused() {
    let refusal = |spoil: fn(&mut JoinGroupRequest)| {
        let mut request = join_request(&Identity::default(), &["range"]);
        spoil(&mut request);
        Join::check(&CALLER, 9, &request, &Topics::new(DELAY).settings()).unwrap_err()
    };
    assert_eq!(refusal(|it| it.session_timeout_ms = -1), InvalidSessionTimeout);
    assert_eq!(refusal(|it| it.session_timeout_ms = 5999), InvalidSessionTimeout);
    assert_eq!(refusal(|it| it.protocols.clear()), InconsistentGroupProtocol);
    assert_eq!(refusal(|it| it.protocols = vec![it.protocols[0].clone(); 17]), InvalidRequest);
    assert_eq!(refusal(|it| it.group_instance_id = Some("x".repeat(1025).into())), InvalidRequest);
    assert_eq!(refusal(|it| it.protocols[0].metadata = vec![0; 2 << 20].into()), MessageTooLarge);
}
