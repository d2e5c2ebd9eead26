//! Rates and latencies of a benchmark, under the labels that `rados bench` uses.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;
use shoal_io::Instant;

use super::bench::Mode;

const MIB: f64 = (1 << 20) as f64;
const LATENCY_US_MAX: u64 = 3_600_000_000;

pub struct Meter {
    block_bytes: usize,
    began: Instant,
    ended: Instant,
    latencies_us: Histogram<u64>,
    waited: Duration,
    gap_max: Duration,
    /// The time and the totals at the last tick.
    ticked: (Instant, u64, Duration),
}

#[derive(Serialize)]
pub struct Summary {
    mode: Mode,
    seconds: f64,
    pub operations: u64,
    concurrency: u16,
    block_bytes: usize,
    object_bytes: u64,
    operations_per_s: f64,
    bytes_per_s: f64,
    latency_s_mean: f64,
    latency_s_min: f64,
    latency_s_p50: f64,
    latency_s_p99: f64,
    latency_s_p999: f64,
    latency_s_max: f64,
    /// The longest time in which no request ended.
    gap_s_max: f64,
}

impl Meter {
    pub const HEADING: &str = "  sec    finished      IOPS     MiB/s  latency(ms)";

    pub fn new(now: Instant, block_bytes: usize) -> Self {
        Self {
            block_bytes,
            began: now,
            ended: now,
            latencies_us: Histogram::new_with_max(LATENCY_US_MAX, 3).expect("the bounds are valid"),
            waited: Duration::ZERO,
            gap_max: Duration::ZERO,
            ticked: (now, 0, Duration::ZERO),
        }
    }

    pub fn record(&mut self, began: Instant, ended: Instant) {
        self.latencies_us.saturating_record((ended - began).as_micros() as u64);
        self.waited += ended - began;
        self.gap_max = self.gap_max.max(ended - self.ended);
        self.ended = ended;
    }

    /// A line on the time since the last.
    pub fn tick(&mut self, now: Instant) -> String {
        let finished = self.latencies_us.len();
        let (at, before, waited) =
            std::mem::replace(&mut self.ticked, (now, finished, self.waited));
        let count = (finished - before) as f64;
        let rate = count / (now - at).as_secs_f64();
        let latency_ms = match finished - before {
            0 => "-".into(),
            _ => format!("{:.3}", (self.waited - waited).as_secs_f64() * 1e3 / count),
        };
        let (second, mib) = ((now - self.began).as_secs(), rate * self.block_bytes as f64 / MIB);
        format!("{second:>5} {finished:>11} {rate:>9.0} {mib:>9.1} {latency_ms:>12}")
    }

    pub fn summary(&self, mode: Mode, concurrency: u16, object_bytes: u64) -> Summary {
        let (operations, seconds) =
            (self.latencies_us.len(), (self.ended - self.began).as_secs_f64());
        let quantile = |quantile| self.latencies_us.value_at_quantile(quantile) as f64 / 1e6;
        Summary {
            mode,
            seconds,
            operations,
            concurrency,
            block_bytes: self.block_bytes,
            object_bytes,
            operations_per_s: operations as f64 / seconds,
            bytes_per_s: operations as f64 * self.block_bytes as f64 / seconds,
            latency_s_mean: self.waited.as_secs_f64() / operations as f64,
            latency_s_min: self.latencies_us.min() as f64 / 1e6,
            latency_s_p50: quantile(0.5),
            latency_s_p99: quantile(0.99),
            latency_s_p999: quantile(0.999),
            latency_s_max: quantile(1.0),
            gap_s_max: self.gap_max.as_secs_f64(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (made, size) = match self.mode {
            Mode::Write => ("Total writes made:", "Write size:"),
            Mode::Seq | Mode::Rand => ("Total reads made:", "Read size:"),
        };
        let lines = [
            ("Total time run:", self.seconds, 3),
            (made, self.operations as f64, 0),
            (size, self.block_bytes as f64, 0),
            ("Object size:", self.object_bytes as f64, 0),
            ("Bandwidth (MB/sec):", self.bytes_per_s / MIB, 3),
            ("Average IOPS:", self.operations_per_s, 0),
            ("Average Latency(s):", self.latency_s_mean, 6),
            ("Min latency(s):", self.latency_s_min, 6),
            ("Median latency(s):", self.latency_s_p50, 6),
            ("99% latency(s):", self.latency_s_p99, 6),
            ("99.9% latency(s):", self.latency_s_p999, 6),
            ("Max latency(s):", self.latency_s_max, 6),
            ("Max gap(s):", self.gap_s_max, 6),
        ];
        lines
            .iter()
            .try_for_each(|(label, value, decimals)| writeln!(f, "{label:<23} {value:.decimals$}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_count_the_time_up_to_the_last_answer() {
        let at = |ms| Instant::ZERO + Duration::from_millis(ms);
        let mut meter = Meter::new(at(1000), 4096);
        meter.record(at(1000), at(1001));
        meter.record(at(1001), at(1500));
        let summary = meter.summary(Mode::Write, 1, 4096);
        assert_eq!((summary.operations_per_s, summary.bytes_per_s), (4.0, 16_384.0));
        assert_eq!((summary.latency_s_mean, summary.latency_s_min), (0.25, 0.001));
        assert_eq!(summary.gap_s_max, 0.499);
    }
}
