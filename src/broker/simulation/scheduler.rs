//! Tasks that take turns in a random order, on a clock that jumps to the next timer.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::hash::Hasher;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// More turns than this without time passing are a livelock.
const MAX_TURNS_AT_ONCE: u64 = 200_000;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

thread_local! {
    static MILLIS: Cell<u64> = const { Cell::new(0) };
    static IS_TRACED: Cell<bool> = const { Cell::new(false) };
    static CHANCE: RefCell<SmallRng> = RefCell::new(SmallRng::seed_from_u64(0));
    static READY: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static AGENDA: RefCell<Agenda> = RefCell::default();
}

#[derive(Default)]
struct Agenda {
    /// By number. One that has ended, or is having its turn, leaves a gap.
    tasks: Vec<Option<Task>>,
    /// When to wake which task.
    timers: BinaryHeap<Reverse<(u64, usize)>>,
    current: usize,
}

struct Task {
    owner: Process,
    alarm: Arc<Alarm>,
    future: LocalBoxFuture<'static, ()>,
}

struct Alarm {
    task: usize,
    is_ringing: AtomicBool,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_ringing.swap(true, Relaxed) {
            let _ = READY.try_with(|ready| ready.borrow_mut().push(self.task));
        }
    }
}

/// Tasks that are paused and killed together.
#[derive(Clone, Default)]
pub struct Process(Rc<Fate>);

#[derive(Default)]
struct Fate {
    is_dead: Cell<bool>,
    paused_until: Cell<u64>,
}

impl Process {
    pub fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        let (owner, future) = (self.clone(), future.boxed_local());
        AGENDA.with_borrow_mut(|agenda| {
            let alarm = Arc::new(Alarm { task: agenda.tasks.len(), is_ringing: false.into() });
            alarm.wake_by_ref();
            agenda.tasks.push(Some(Task { owner, alarm, future }));
        });
    }

    pub fn kill(&self) {
        self.0.is_dead.set(true);
        let take_own = |task: &mut Option<Task>| task.take_if(|it| it.owner.is_dead());
        let own: Vec<_> =
            AGENDA.with_borrow_mut(|it| it.tasks.iter_mut().filter_map(take_own).collect());
        drop(own);
    }

    pub fn is_dead(&self) -> bool {
        self.0.is_dead.get()
    }

    pub fn pause(&self, span_ms: u64) {
        self.0.paused_until.set(millis() + span_ms);
    }
}

/// Returns a digest of the order in which everything happened.
pub fn run(seed: u64, is_traced: bool, main: impl Future<Output = ()> + 'static) -> u64 {
    drop(AGENDA.take());
    READY.take();
    MILLIS.set(0);
    IS_TRACED.set(is_traced);
    CHANCE.set(SmallRng::seed_from_u64(seed));
    let (process, mut digest, mut turns) = (Process::default(), rustc_hash::FxHasher::default(), 0);
    let ending = process.clone();
    process.spawn(main.map(move |()| ending.kill()));
    while !process.is_dead() {
        let count = READY.with_borrow(Vec::len);
        if count == 0 {
            turns = 0;
            ring_next_timers();
            continue;
        }
        turns += 1;
        assert!(turns < MAX_TURNS_AT_ONCE, "time stands still");
        let chosen = between(0..count as u64) as usize;
        let number = READY.with_borrow_mut(|ready| ready.swap_remove(chosen));
        digest.write_u64(number as u64 ^ millis() << 32);
        give_turn(number);
    }
    drop(AGENDA.take());
    digest.finish()
}

fn ring_next_timers() {
    AGENDA.with_borrow_mut(|Agenda { tasks, timers, .. }| {
        MILLIS.set(timers.peek().expect("every task is stuck").0.0);
        while let Some(&Reverse((_, number))) = timers.peek().filter(|it| it.0.0 == millis()) {
            timers.pop();
            tasks[number].iter().for_each(|task| task.alarm.wake_by_ref());
        }
    });
}

fn give_turn(number: usize) {
    let taken = AGENDA.with_borrow_mut(|agenda| {
        agenda.current = number;
        agenda.tasks[number].take()
    });
    let Some(mut task) = taken else { return };
    task.alarm.is_ringing.store(false, Relaxed);
    let (paused_until, waker) = (task.owner.0.paused_until.get(), Waker::from(task.alarm.clone()));
    if paused_until > millis() {
        wake_at(paused_until);
    } else if task.future.poll_unpin(&mut Context::from_waker(&waker)).is_ready() {
        return;
    }
    if !task.owner.is_dead() {
        AGENDA.with_borrow_mut(|agenda| agenda.tasks[number] = Some(task));
    }
}

fn wake_at(due: u64) {
    AGENDA.with_borrow_mut(|agenda| agenda.timers.push(Reverse((due, agenda.current))));
}

pub fn millis() -> u64 {
    MILLIS.get()
}

pub fn now() -> Instant {
    *ORIGIN + Duration::from_millis(millis())
}

pub async fn sleep(span_ms: u64) {
    let (due, mut is_set) = (millis() + span_ms, false);
    poll_fn(|_| {
        if millis() >= due {
            return Poll::Ready(());
        }
        if !std::mem::replace(&mut is_set, true) {
            wake_at(due);
        }
        Poll::Pending
    })
    .await;
}

pub async fn within<T>(span_ms: u64, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = sleep(span_ms) => None,
    }
}

pub fn with_chance<T>(draw: impl FnOnce(&mut SmallRng) -> T) -> T {
    CHANCE.with_borrow_mut(draw)
}

pub fn between(range: Range<u64>) -> u64 {
    with_chance(|chance| chance.random_range(range))
}

pub fn percent(likelihood: u64) -> bool {
    between(0..100) < likelihood
}

pub fn pick<T: Clone>(items: &[T]) -> T {
    items[between(0..items.len() as u64) as usize].clone()
}

pub fn is_traced() -> bool {
    IS_TRACED.get()
}

macro_rules! trace {
    ($($words:tt)+) => {
        if super::scheduler::is_traced() {
            println!("{:6} {}", super::scheduler::millis(), format_args!($($words)+));
        }
    };
}
pub(super) use trace;
