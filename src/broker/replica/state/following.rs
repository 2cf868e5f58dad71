//! A replica as follower: taking what its leader sends, and mending its log.

use std::io;

use bytes::Bytes;

use super::Replica;
use crate::broker::batch::{BadBatch, Header};
use crate::broker::ids::{BrokerId, LeaderEpoch, Offset, Timestamp};
use crate::broker::log::{EpochEnd, Thoroughness};
use crate::broker::replica::protocol::{LeaderMarks, Mend, Position, Progress};

impl Replica {
    /// `None` unless it follows `leader`.
    pub fn position_under(&self, leader: BrokerId, has_consumers: bool) -> Option<Position> {
        Some(Position {
            leader_epoch: self.epoch().filter(|_| self.followed_leader() == Some(leader))?,
            end: self.log.end(),
            last_epoch: self.log.history().epochs.latest(),
            progress: Progress {
                durable: self.durable(),
                cleaned: self.log.cleaned_before(),
                has_consumers,
            },
        })
    }

    /// Appends what the leader of `epoch` sent. A past leader is ignored.
    pub fn accept(
        &mut self,
        epoch: LeaderEpoch,
        batches: impl Iterator<Item = Result<Bytes, BadBatch>>,
        marks: LeaderMarks,
        now: Timestamp,
    ) -> io::Result<()> {
        if !self.follows_in(epoch) {
            return Ok(());
        }
        // A deposed leader's file can be rewritten while it is being sent.
        let checked = batches.map(|batch| match batch? {
            batch if Header::of(&batch).leader_epoch() <= epoch => Ok(batch),
            _ => Err(BadBatch("a batch is from a later leader than its sender").into()),
        });
        self.store(checked, now)?;
        self.high_watermark = self.high_watermark.max(marks.high_watermark.min(self.log.end()));
        self.mark_obsolete(marks.log_start);
        self.cleaned_everywhere = self.cleaned_everywhere.max(marks.cleaned_everywhere);
        Ok(())
    }

    fn follows_in(&self, epoch: LeaderEpoch) -> bool {
        self.epoch() == Some(epoch) && self.followed_leader().is_some()
    }

    /// The first step of mending a log that ends at `end`; `None` if things have moved on.
    /// Before the second, the journal must forget the log. The checkpoint must also stop
    /// vouching for anything past the offset that this returns.
    pub fn prepare_mend(
        &mut self,
        epoch: LeaderEpoch,
        end: Offset,
        mend: Mend,
    ) -> io::Result<Option<Offset>> {
        if !self.follows_in(epoch) || self.log.end() != end {
            return Ok(None);
        }
        self.log.sync(Thoroughness::Routine)?;
        let kept = match mend {
            Mend::Truncate(shared) => self.log.boundary_before(self.agreed_end(shared))?,
            Mend::RestartAt(_) => Offset(0),
        };
        if kept < self.high_watermark {
            self.high_watermark = Offset(0);
        }
        self.cut_at = Some((epoch, kept));
        Ok(Some(kept))
    }

    pub fn mend(
        &mut self,
        epoch: LeaderEpoch,
        end: Offset,
        mend: Mend,
        now: Timestamp,
    ) -> io::Result<()> {
        if self.follows_in(epoch) && self.log.end() == end {
            // A mended log starts afresh, and would forget a failure.
            self.log.check_health()?;
            match mend {
                Mend::Truncate(shared) => self.log.truncate(self.agreed_end(shared), now)?,
                Mend::RestartAt(offset) => self.log.restart_at(offset)?,
            }
            (self.journaled, self.obsolete_before) = (Offset(0), Offset(0));
            self.cleaned_everywhere = Offset(0);
        }
        // The next leader's mend may have begun while this one waited for the journal.
        self.cut_at.take_if(|(prepared_in, _)| *prepared_in == epoch);
        self.high_watermark = self.high_watermark.clamp(self.log.start(), self.log.end());
        Ok(())
    }

    fn agreed_end(&self, leaders: EpochEnd) -> Offset {
        leaders.end.min(self.log.history().epochs.end_of(leaders.epoch, self.log.end()).end)
    }
}
