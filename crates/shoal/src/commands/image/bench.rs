//! `shoal image bench`, with the flags of `rbd bench`.

use std::cell::{Cell, RefCell};

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::{Args, ValueEnum};
use futures_util::future::join_all;
use hdrhistogram::Histogram;
use serde_json::json;
use shoal_image::{Access, Image};

use super::Scope;
use super::names::Subject;
use crate::terminal::{parse_size, size};

const LATENCY_US_MAX: u64 = 3_600_000_000;
const BYTES_IN_FLIGHT_MAX: u64 = 2 << 30;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    subject: Subject,
    #[arg(long)]
    io_type: Kind,
    /// The size of each request
    #[arg(long, value_name = "SIZE", default_value = "4K", value_parser = parse_size)]
    io_size: u64,
    /// Requests in flight
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=4096))]
    io_threads: u16,
    /// How much to move in all
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_size)]
    io_total: u64,
    #[arg(long, default_value = "seq")]
    io_pattern: Pattern,
    /// The share of reads in `readwrite`, in percent
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u8).range(..=100))]
    rw_mix_read: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Kind {
    Read,
    Write,
    #[value(alias = "rw")]
    Readwrite,
}

#[derive(Clone, Copy, ValueEnum)]
enum Pattern {
    /// Each thread in a part of its own
    Seq,
    Rand,
    /// All threads together, from the start
    FullSeq,
}

impl Bench {
    pub async fn run(self, scope: &Scope<'_>) -> Result<()> {
        let access = if self.io_type == Kind::Read { Access::Read } else { Access::Write };
        let spec = scope.names.any(&self.subject)?;
        scope.with(&spec, access, async |image| self.measure(scope, image).await).await
    }

    async fn measure(&self, scope: &Scope<'_>, image: &Image) -> Result<()> {
        let (host, threads, io_size) =
            (&scope.session.host, u64::from(self.io_threads), self.io_size);
        ensure!(
            (1..=image.size()).contains(&io_size),
            "--io-size must be from 1 to the image's size, {}",
            size(image.size())
        );
        ensure!(
            io_size * threads <= BYTES_IN_FLIGHT_MAX,
            "that is more than {} in flight; lower --io-size or --io-threads",
            size(BYTES_IN_FLIGHT_MAX)
        );
        let (blocks, total) = (image.size() / io_size, self.io_total.div_ceil(io_size).max(1));
        let mut data = vec![0; io_size as usize];
        fastrand::fill(&mut data);
        let (data, started, reads) = (Bytes::from(data), Cell::new(0), Cell::new(0u64));
        let latencies_us = RefCell::new(Histogram::<u64>::new_with_max(LATENCY_US_MAX, 3)?);
        let bar = scope.bytes_bar("measuring", Some(total.saturating_mul(io_size)));
        let thread = async |number: u64| {
            let mut own = number * (blocks / threads);
            while started.get() < total {
                let count = started.replace(started.get() + 1);
                own += 1;
                let block = match self.io_pattern {
                    Pattern::Seq => own - 1,
                    Pattern::Rand => fastrand::u64(..blocks),
                    Pattern::FullSeq => count,
                };
                let is_read = self.io_type == Kind::Read
                    || self.io_type == Kind::Readwrite && fastrand::u8(..100) < self.rw_mix_read;
                let (offset, began) = (block % blocks * io_size, host.now());
                let outcome = match is_read {
                    true => image.read(offset, io_size).await.map(drop),
                    false => image.write(offset, data.clone()).await,
                };
                outcome.inspect_err(|_| started.set(total))?;
                latencies_us
                    .borrow_mut()
                    .saturating_record((host.now() - began).as_micros() as u64);
                reads.update(|reads| reads + u64::from(is_read));
                bar.inc(io_size);
            }
            anyhow::Ok(())
        };
        let began = host.now();
        join_all((0..threads).map(thread)).await.into_iter().collect::<Result<()>>()?;
        let (seconds, latencies_us) = ((host.now() - began).as_secs_f64(), latencies_us.borrow());
        bar.finish_and_clear();

        let (operations, rate) = (latencies_us.len(), latencies_us.len() as f64 / seconds);
        let [p50, p99, max] =
            [0.5, 0.99, 1.0].map(|it| latencies_us.value_at_quantile(it) as f64 / 1e6);
        let summary = json!({
            "seconds": seconds, "operations": operations, "reads": reads.get(), "block_bytes": io_size,
            "concurrency": threads, "operations_per_s": rate, "bytes_per_s": rate * io_size as f64,
            "latency_s_p50": p50, "latency_s_p99": p99, "latency_s_max": max,
        });
        scope.session.show(&summary, || {
            format!(
                "elapsed: {seconds:.2}   ops: {operations}   ops/sec: {rate:.1}   bytes/sec: {}/s\n\
                 latency(s): median {p50:.6}   99% {p99:.6}   max {max:.6}\n",
                size((rate * io_size as f64) as u64)
            )
        })
    }
}
