//! What brokers rely on ZooKeeper's protocol for: seats that expire, and a log behind an epoch.

use std::cell::{Cell, RefCell};

use tokio::sync::Notify;

use super::scheduler::{millis, trace};
use crate::broker::ids::Incarnation;
use crate::broker::metadata::{Image, Member, Record};

const SESSION_TIMEOUT_MS: u64 = 3000;

#[derive(Default)]
pub struct Coordinator {
    /// In the order of arrival, each with when it was last heard from.
    seats: RefCell<Vec<(Member, u64)>>,
    log: RefCell<Vec<Record>>,
    image: RefCell<Image>,
    epoch: Cell<u32>,
    pub seats_changed: Notify,
    pub log_grew: Notify,
}

impl Coordinator {
    pub fn image(&self) -> Image {
        self.image.borrow().clone()
    }

    pub fn members(&self) -> Vec<Member> {
        self.seats.borrow().iter().map(|(member, _)| member.clone()).collect()
    }

    /// Keeps the member's seat, or takes one in place of any from the same folder.
    pub fn hear_from(&self, me: &Member) {
        self.unseat(|seat, heard| {
            heard + SESSION_TIMEOUT_MS < millis()
                || (seat.directory == me.directory && seat.incarnation != me.incarnation)
        });
        let mut seats = self.seats.borrow_mut();
        match seats.iter_mut().find(|(seat, _)| seat.id == me.id) {
            Some((seat, heard)) if seat.incarnation == me.incarnation => *heard = millis(),
            Some(_) => {}
            None => {
                seats.push((me.clone(), millis()));
                self.seats_changed.notify_waiters();
            }
        }
    }

    pub fn expire(&self, incarnation: Incarnation) {
        self.unseat(|seat, _| seat.incarnation == incarnation);
    }

    fn unseat(&self, leaves: impl Fn(&Member, u64) -> bool) {
        if self.seats.borrow_mut().extract_if(.., |(seat, heard)| leaves(seat, *heard)).count() > 0
        {
            self.seats_changed.notify_waiters();
        }
    }

    pub fn is_first(&self, me: &Member) -> bool {
        self.seats.borrow().first().is_some_and(|(seat, _)| seat.incarnation == me.incarnation)
    }

    pub fn claim_epoch(&self) -> u32 {
        self.epoch.update(|epoch| epoch + 1);
        self.epoch.get()
    }

    /// Fails for a controller that has been replaced.
    pub fn append(&self, epoch: u32, records: Vec<Record>) -> Result<(), ()> {
        if epoch != self.epoch.get() {
            return Err(());
        }
        let mut image = self.image.borrow_mut();
        for record in &records {
            trace!("{record:?}");
            image.apply(record.clone());
        }
        image.assert_sound();
        self.log.borrow_mut().extend(records);
        self.log_grew.notify_waiters();
        Ok(())
    }

    /// Deposes the controller, which would not know of them.
    pub fn inject(&self, records: Vec<Record>) {
        self.append(self.claim_epoch(), records).unwrap();
    }

    pub fn records_after(&self, image: &Image) -> Vec<Record> {
        self.log.borrow()[image.position.0 as usize..].to_vec()
    }
}
